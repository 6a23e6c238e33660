"""What is learned about each photo, beside the model: its exposure and its pose.

The model could absorb whatever all photos' corrections have in common, and would then drift away
from the capture's colours and coordinates. So their mean is held at zero.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from splatwise.backends.interface import Gradients
from splatwise.captures import Camera
from splatwise.core.geometry import combine, rotate
from splatwise.ops.stages import differentiable

# A photo has its turn only some tens of times in a run, so Adam's memory is short.
_BETAS = torch.tensor([[0.5], [0.9]])
_EPS = 1e-15
_LAST_RATE = 0.03  # of the first
_DEPTH_SAMPLES = 1000


class Corrections(ABC):
    """A row of numbers for each photo, stepped by Adam whenever that photo has been used."""

    def __init__(self, photos: int, width: int, rate: float) -> None:
        self.state = {
            "values": torch.zeros(photos, width),
            "moments": torch.zeros(photos, 2, width),
            "visits": torch.zeros(photos, dtype=torch.int32),
        }
        self._rate = rate
        self._lent: list[tuple[int, Tensor]] = []

    def learn(self, done: float) -> None:
        """Step the rows used since the last call. `done` is the share of the run that is over."""
        values, moments, visits = (self.state[name] for name in ("values", "moments", "visits"))
        lent, self._lent = self._lent, []
        for photo, row in lent:
            if row.grad is None or not row.grad.square().isfinite().all():
                continue
            visits[photo] += 1
            moments[photo].lerp_(torch.stack([row.grad, row.grad.square()]), 1 - _BETAS)
            first, second = moments[photo] / (1 - _BETAS ** int(visits[photo]))
            values[photo] -= self._rate * _LAST_RATE**done * first / (second.sqrt() + _EPS)
        values -= self._in_common()

    def _lend(self, photo: int) -> Tensor:
        row = self.state["values"][photo].clone().requires_grad_()
        self._lent.append((photo, row))
        return row

    @abstractmethod
    def _in_common(self) -> Tensor: ...


class Exposures(Corrections):
    """The logarithm of a gain for each of red, green and blue."""

    def __init__(self, photos: int, rate: float | None) -> None:
        super().__init__(photos, 3, 0.05 if rate is None else rate)

    def gains(self, photo: int) -> Tensor:
        """The factors [3] from the model's colours to this photo's. They carry gradients."""
        return self._lend(photo).exp()

    def appearance(self, photo: int) -> Callable[[Tensor], Tensor]:
        """What turns a render [H, W, 3] into this photo's colours."""
        gains = self.gains(photo)

        def appearance(image: Tensor) -> Tensor:
            # Repeated, so that loops run along whole rows.
            row = gains.detach().to(image.device).repeat(image.shape[1], 1)

            def pullback(gradient: Tensor) -> Gradients:
                return gradient * row, _column_sums(_column_sums(gradient * image))

            return differentiable(lambda: ([image * row], pullback), (image, gains))[0]

        return appearance

    def _in_common(self) -> Tensor:
        return _column_sums(self.state["values"]) / len(self.state["values"])


class Poses(Corrections):
    """An axis-angle and a shift in units of the scene's size, both in the camera's own frame.

    The turn is about a point in the scene. About the camera, it would look just like a shift.
    """

    def __init__(
        self, cameras: Sequence[Camera], points: Tensor, scene_scale: float, rate: float | None
    ) -> None:
        super().__init__(len(cameras), 6, 3e-3 if rate is None else rate)
        self._scene_scale = scene_scale
        self._viewmats = viewmats = torch.stack([camera.viewmat for camera in cameras])
        sample = points[:: max(len(points) // _DEPTH_SAMPLES, 1), None]
        depths = (sample * viewmats[:, 2, :3]).sum(-1) + viewmats[:, 2, 3]
        self._pivots = torch.zeros(len(cameras), 3)
        self._pivots[:, 2] = depths.where(depths > 0, torch.nan).nanmedian(0).values.nan_to_num()

    def learning(self, photo: int, camera: Camera) -> Camera:
        """The photo's camera, corrected, with a pose that carries gradients."""
        return replace(camera, viewmat=self._viewmat(photo, self._lend(photo)))

    def refined(self, photo: int, camera: Camera) -> Camera:
        return replace(camera, viewmat=self._viewmat(photo, self.state["values"][photo]))

    def _viewmat(self, photo: int, row: Tensor) -> Tensor:
        given, pivot = self._viewmats[photo], self._pivots[photo]
        axes = rotate(row[:3], given[:3, :3].T)
        origin = rotate(row[:3], given[:3, 3] - pivot) + pivot + row[3:] * self._scene_scale
        return torch.cat([torch.cat([axes, origin[None]]).T, given[3:]])

    def _in_common(self) -> Tensor:
        rotations = self._viewmats[:, None, :3, :3]
        in_world = combine(rotations.unbind(-2), self.state["values"].view(-1, 2, 3))
        return combine(rotations.unbind(-1), _column_sums(in_world) / len(in_world)).flatten(1)


def _column_sums(rows: Tensor) -> Tensor:
    """`rows.sum(0)` on the CPU, in an order that does not follow the thread count."""
    if not rows.is_cpu:
        return rows.detach().sum(0).cpu()
    return torch.from_numpy(rows.detach().numpy().sum(0))
