"""Which pixels of a photo count, and what lies behind those that are transparent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.step import LossTarget
from splatwise.captures import View
from splatwise.captures.masks import read_kept
from splatwise.captures.photos import Pixels
from splatwise.core.camera import Camera, Coefficients, within_reach
from splatwise.core.errors import InputError
from splatwise.rendering.planes import Render
from splatwise.training.appearance.base import ImageModule
from splatwise.training.sample import Sample

Color = Literal["random"] | tuple[float, float, float]

_NOISE, _STUDIO = 12, 1 / 3  # levels from the background's colour; the share of a rim that has it


@dataclass(frozen=True)
class Matting:
    """The settings of the same names, with the masks as `masks_for` gives them."""

    background: Color = (0.0, 0.0, 0.0)
    masks: Mapping[View, Path] = field(default_factory=dict)
    mask_mode: Literal["ignore", "transparent"] = "ignore"

    @property
    def ignores_masked(self) -> bool:
        return bool(self.masks) and self.mask_mode == "ignore"

    def check(self) -> None:
        if self.mask_mode != "ignore" and not self.masks:
            raise InputError("mask_mode has no effect without masks")

    def decode(self, view: View) -> Pixels:
        """RGB, or RGB and a fourth channel: the mask of what to ignore, or premultiplied alpha."""
        return self.matted(view, view.pixels())

    def matted(self, view: View, photo: Pixels) -> Pixels:
        """As `decode`, from the view's pixels at any size."""
        if view in self.masks:
            height, width, _ = photo.shape
            kept = view.resized(width, height).rectify(read_kept(self.masks[view]))
        elif self.ignores_masked:  # or the photo's alpha would be taken for its mask
            kept = np.full_like(photo[..., :1], 255)
        else:
            return photo
        has_alpha = photo.shape[-1] == 4
        if self.mask_mode == "transparent":
            photo = _times(photo, kept)
            return photo if has_alpha else np.dstack([photo, kept])
        if has_alpha and self.background != "random":  # the mask is about to take alpha's place
            behind = _times(np.rint(np.multiply(self.background, 255)), 255 - photo[..., 3:])
            photo = np.minimum(photo[..., :3], 255 - behind) + behind
        return np.dstack([photo[..., :3], kept])

    def around(
        self, *modules: ImageModule, seed: int = 0, solid: bool = False
    ) -> list[ImageModule]:
        """The background first and the mask last, so that the modules between never undo it."""
        background = Background(self.background, seed, not self.ignores_masked, solid=solid)
        return [background, *modules, *([Mask()] if self.ignores_masked else [])]


class Background(ImageModule):
    """A colour behind the model and the photo. A random one is black behind held-out photos.

    With `solid`, it is also random behind a cut-out, or a photo that is all scene. The model then
    cannot make a shadow by leaving a hole, or a tint by a veil.
    """

    def __init__(
        self, color: Color, seed: int, shows_through: bool, *, solid: bool = False
    ) -> None:
        super().__init__()
        self._color, self._seed, self._shows_through = color, seed, shows_through
        self._solid = solid
        self._studios: dict[tuple[int, torch.Size], bool] = {}  # by photo and size

    def prepare(self, sample: Sample) -> None:
        if self._color != "random" and not (self._solid and self._takes_any(sample, self._color)):
            sample.background = torch.tensor(self._color).float() if any(self._color) else None
        elif sample.serial is not None:
            stream = np.random.SeedSequence([self._seed, sample.serial], spawn_key=[0])
            color = np.random.default_rng(stream).random(3, np.float32)
            sample.background = torch.from_numpy(color)

    def forward(self, render: Render, sample: Sample) -> None:
        if self._shows_through and sample.background is not None and sample.mask is not None:
            color = sample.background.to(sample.device, non_blocking=True)
            sample.backdrop = (1 - sample.mask) * color
            sample.photo = sample.photo + sample.backdrop

    def fused(self, target: LossTarget, sample: Sample) -> LossTarget:
        return target

    def _takes_any(self, sample: Sample, color: tuple[float, float, float]) -> bool:
        """Whether the photo can be matched over any colour."""
        if sample.pixels.shape[2] == 4:
            return self._shows_through
        photo = sample.pixels if sample.whole is None else sample.whole
        if (key := (sample.index, photo.shape)) not in self._studios:
            self._studios[key] = _in_studio(photo, color)
        return not self._studios[key]


class Mask(ImageModule):
    """Both images go black where the photo is masked, so that not even SSIM's window sees there."""

    def forward(self, render: Render, sample: Sample) -> None:
        if sample.mask is not None:
            weights = sample.mask.expand_as(sample.photo).contiguous()  # so loops run on vectors
            render.color, sample.photo = render.color * weights, sample.photo * weights

    def fused(self, target: LossTarget, sample: Sample) -> LossTarget:
        return target._replace(masked=True)


class ImageCircle(ImageModule):
    """A fisheye's photos are black beyond its reach, so its renders have to be."""

    def forward(self, render: Render, sample: Sample) -> None:
        if (inside := self._inside(sample)) is not None:
            for planes in (vars(render), render.attributes):
                for name in planes.keys() - {"attributes"}:
                    planes[name] = planes[name] * _like(inside, planes[name])

    def fused(self, target: LossTarget, sample: Sample) -> LossTarget | None:
        return target if self._inside(sample) is None else None

    def _inside(self, sample: Sample) -> Tensor | None:
        camera = sample.camera
        if not camera.fisheye:
            return None
        K = tuple(camera.K.flatten().tolist())
        return _circle(K, camera.width, camera.height, camera.radial_coeffs, sample.device)


def _in_studio(pixels: Tensor, background: tuple[float, float, float]) -> bool:
    """Whether much of the photo's rim has the background's colour."""
    photo = pixels.numpy()
    rim = np.concatenate([photo[0], photo[-1], photo[:, 0], photo[:, -1]]).T
    red, green, blue = (abs(x - 255.0 * y) < _NOISE for x, y in zip(rim, background, strict=True))
    return bool(np.count_nonzero(red & green & blue) >= _STUDIO * len(red))


@lru_cache(32)  # a stride gives each camera several grids
def _circle(
    K: tuple[float, ...], width: int, height: int, radial: Coefficients, device: torch.device
) -> Tensor | None:
    """[H, W, 3] of 1 and 0, or None if the whole image is inside."""
    matrix = torch.tensor(K).view(3, 3)
    inside = within_reach(Camera(torch.eye(4), matrix, width, height, True, radial_coeffs=radial))
    return None if inside.all() else torch.from_numpy(inside.repeat(3, -1)).float().to(device)


def _like(inside: Tensor, plane: Tensor) -> Tensor:
    return (
        inside
        if plane.shape == inside.shape
        else inside[..., :1]
        if plane.ndim == 3
        else inside[..., 0]
    )


def _times(pixels: Pixels, factor: Pixels) -> Pixels:
    return ((pixels.astype(np.uint16) * factor + 127) // 255).astype(np.uint8)
