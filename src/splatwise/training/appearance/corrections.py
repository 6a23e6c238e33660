"""What is learned about each photo, beside the model: its exposure and its pose.

The model could absorb whatever all photos' corrections have in common, and would then drift away
from the capture's colours and coordinates. So their mean is held at zero.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from splatwise.backends.gains import times_gains
from splatwise.backends.step import LossTarget
from splatwise.core.camera import Camera
from splatwise.core.geometry import combine, rotate
from splatwise.ops.stages import differentiable
from splatwise.rendering.planes import Render
from splatwise.training.adam import adam_step
from splatwise.training.appearance.base import ImageModule
from splatwise.training.plan import Plan
from splatwise.training.sample import Sample

_BETAS = 0.5, 0.9  # a photo has its turn only some tens of times in a run, so the memory is short
_LAST_RATE = 0.03  # of the first
_DEPTH_SAMPLES = 1000


class _Corrections(ImageModule, ABC):
    """A row of numbers for each photo, stepped by Adam whenever that photo has been used."""

    values: Tensor
    moments: Tensor
    visits: Tensor

    def __init__(self, plan: Plan, width: int, rate: float) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(plan.views, width))
        self.register_buffer("moments", torch.zeros(plan.views, 2, width))
        self.register_buffer("visits", torch.zeros(plan.views, dtype=torch.int32))
        self._steps, self.lr = plan.steps, rate
        self._in_use: list[tuple[int, Tensor]] = []

    def after_step(self, step: int) -> None:
        rate = self.lr * _LAST_RATE ** (step / self._steps)
        for photo, row in self._in_use:
            if row.grad is not None and 0 < float(row.grad.square().sum()) < math.inf:
                (first, second), count = self.moments[photo], int(self.visits[photo].add_(1))
                adam_step(self.values[photo], row.grad, (first, second), count, rate, _BETAS)
        self._in_use.clear()
        self.values.sub_(self._in_common())

    def _learned_row(self, photo: int) -> Tensor:
        row = self.values[photo].clone().requires_grad_()
        self._in_use.append((photo, row))
        return row

    @abstractmethod
    def _in_common(self) -> Tensor: ...


class Exposure(_Corrections):
    """The logarithm of a gain for each of red, green and blue."""

    def __init__(self, plan: Plan, rate: float | None) -> None:
        super().__init__(plan, 3, 0.05 if rate is None else rate)

    def forward(self, render: Render, sample: Sample) -> None:
        gains, backdrop = self._learned_row(sample.index).exp(), sample.backdrop
        if backdrop is None:
            render.color = _times(render.color, gains)
        else:  # which is no part of the photo, so its exposure does not apply
            render.color = _times(render.color - backdrop, gains) + backdrop

    def fused(self, target: LossTarget, sample: Sample) -> LossTarget:
        return target._replace(gains=self._learned_row(sample.index).exp())

    def _in_common(self) -> Tensor:
        return _column_sums(self.values) / len(self.values)


class PoseRefinement(_Corrections):
    """An axis-angle and a shift in units of the scene's size, both in the camera's own frame.

    The turn is about a point in the scene. About the camera, it would look just like a shift.
    """

    def __init__(
        self, plan: Plan, rate: float | None, cameras: Sequence[Camera], points: Tensor
    ) -> None:
        super().__init__(plan, 6, 3e-3 if rate is None else rate)
        self._scene_scale = plan.scene_scale
        self._viewmats = viewmats = torch.stack([camera.viewmat for camera in cameras])
        some = points[:: max(len(points) // _DEPTH_SAMPLES, 1), None]
        depths = (some * viewmats[:, 2, :3]).sum(-1) + viewmats[:, 2, 3]
        self._pivots = torch.zeros(len(cameras), 3)
        self._pivots[:, 2] = depths.where(depths > 0, torch.nan).nanmedian(0).values.nan_to_num()

    def prepare(self, sample: Sample) -> None:
        viewmat = self._viewmat(sample.index, self._learned_row(sample.index))
        sample.camera = replace(sample.camera, viewmat=viewmat)

    def refined(self, photo: int, camera: Camera) -> Camera:
        return replace(camera, viewmat=self._viewmat(photo, self.values[photo]))

    def _viewmat(self, photo: int, row: Tensor) -> Tensor:
        given, pivot = self._viewmats[photo], self._pivots[photo]
        turned = rotate(row[:3], torch.cat([given[:3, :3].T, (given[:3, 3] - pivot)[None]]))
        axes, origin = turned[:3], turned[3] + pivot + row[3:] * self._scene_scale
        return torch.cat([torch.cat([axes, origin[None]]).T, given[3:]])

    def _in_common(self) -> Tensor:
        rotations = self._viewmats[:, None, :3, :3]
        in_world = combine(rotations.unbind(-2), self.values.view(-1, 2, 3))
        return combine(rotations.unbind(-1), _column_sums(in_world) / len(in_world)).flatten(1)


def _times(image: Tensor, gains: Tensor) -> Tensor:
    return differentiable(lambda: times_gains(image, gains), (image, gains))[0]


def _column_sums(rows: Tensor) -> Tensor:
    """`rows.sum(0)`, in an order that does not follow the thread count."""
    return torch.from_numpy(rows.detach().numpy().sum(0))
