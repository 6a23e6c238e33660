"""From the planes that losses ask for to the compositor's channels, and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from splatwise.backends.interface import Gradients
from splatwise.backends.step import Channels
from splatwise.core.buffers import copy_of, new_empty, product
from splatwise.core.errors import InputError
from splatwise.ops.stages import differentiable
from splatwise.rendering.appearance import MIN_COVERAGE
from splatwise.rendering.planes import PLANES, Render
from splatwise.training.component import ImageComponent

_OF_SURFACE = ("distortion", "median_depth")  # as `RasterSettings.surface` adds them


@dataclass(frozen=True)
class PlaneLayout:
    asked: frozenset[str]  # beyond colour and alpha
    widths: Mapping[str, int]  # of the attributes among them

    @classmethod
    def of(cls, readers: Iterable[ImageComponent], attributes: Mapping[str, Tensor]) -> Self:
        asked: set[str] = set()
        for reader in readers:
            asked.update([reader.planes] if isinstance(reader.planes, str) else reader.planes)
        drawable = {name: x for name, x in attributes.items() if x.is_floating_point()}
        if unknown := asked - {*PLANES, *drawable}:
            raise InputError(
                f"there is no plane {min(unknown)!r} to draw; the planes, with the model's "
                f"floating-point attributes, are {', '.join([*PLANES, *drawable])}"
            )
        widths = {name: x.shape[1:].numel() for name, x in drawable.items() if name in asked}
        return cls(frozenset(asked - {"color", "alpha"}), widths)

    @property
    def surface(self) -> bool:
        return not self.asked.isdisjoint(_OF_SURFACE)

    @property
    def channels(self) -> Channels:
        depth = self.surface or "depth" in self.asked
        return Channels("normals" in self.asked, sum(self.widths.values()), depth)

    def features(self, attributes: Mapping[str, Tensor]) -> Tensor | None:
        """[N, F]: the attributes to be drawn, side by side."""
        columns = [
            attributes[name].reshape(-1, width).float() for name, width in self.widths.items()
        ]
        return torch.cat(columns, 1) if columns else None

    def by_attribute(self, d_features: Tensor | None) -> dict[str, Tensor]:
        if d_features is None:
            return {}
        return dict(zip(self.widths, d_features.split([*self.widths.values()], 1), strict=True))

    def render(self, drawn: Sequence[Tensor]) -> tuple[Render, Gradients]:
        """The compositor's planes by name, and a list that autograd fills with their gradients."""
        image, *others = drawn
        channels = self.channels
        widths = {
            "color": 3,
            "normals": 3 * channels.normals,
            **self.widths,
            "depth": channels.depth,
        }
        widths = {name: int(width) for name, width in widths.items() if width}
        d_drawn: list[Tensor | None] = [None] * len(drawn)

        def keep(*d: Tensor | None) -> Gradients:
            d_others = (x if x is None else x[None, ..., None] for x in d[len(widths) :])
            d_drawn[:] = _joined(d[: len(widths)], image, [*widths.values()]), *d_others
            return [None]

        results = [*_split(image, [*widths.values()]), *(x[0, ..., 0] for x in others)]
        if channels.depth:
            results[len(widths) - 1] = results[len(widths) - 1][..., 0]
        joined = differentiable(lambda: (results, keep), [image.new_empty(0).requires_grad_()])
        planes = dict(zip([*widths, "alpha", *_OF_SURFACE], joined, strict=False))
        if "depth" in self.asked:
            planes["depth"] = _expected(planes["depth"], planes["alpha"])
        kept = self.asked | {"color", "alpha"}
        return Render({name: x for name, x in planes.items() if name in kept}), d_drawn


def _expected(depth_sum: Tensor, alpha: Tensor) -> Tensor:
    """The quotient. The clamp needs no gradient of its own: where it acts, the sum is zero."""
    per_alpha = copy_of(alpha).clamp_(min=MIN_COVERAGE).reciprocal_()
    depth = product(depth_sum, per_alpha)

    def pullback(gradient: Tensor | None) -> Gradients:
        if gradient is None:
            return None, None
        d_sum = product(gradient, per_alpha)
        return d_sum, product(d_sum, depth).neg_()

    return differentiable(lambda: ([depth], pullback), (depth_sum, alpha))[0]


def _split(image: Tensor, widths: list[int]) -> list[Tensor]:
    """[1, H, W, D] as contiguous [H, W, width] images."""
    if len(widths) == 1:
        return [image[0]]
    return [copy_of(x) for x in image[0].split(widths, -1)]


def _joined(parts: Gradients, like: Tensor, widths: list[int]) -> Tensor | None:
    """The reverse, with zeros for None."""
    if len(parts) == 1:
        return None if parts[0] is None else parts[0][None]
    whole = new_empty(like, *like.shape)
    for columns, part in zip(whole[0].split(widths, -1), parts, strict=True):
        columns.zero_() if part is None else columns.copy_(part.view_as(columns))
    return whole
