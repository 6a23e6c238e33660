"""The common training step as one recording. Launches `kernels/cuda/step.h`."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.cuda import splitting
from splatwise.backends.cuda.binning import Bins, pair_limit
from splatwise.backends.cuda.compositing import Frame
from splatwise.backends.cuda.l1_ssim import Comparison
from splatwise.backends.cuda.launch import WARPS, Arguments, Launcher, blocks_for
from splatwise.backends.cuda.recording import Recorder
from splatwise.backends.cuda.training import Preprocess, camera_arguments, update_arguments
from splatwise.backends.interface import Gradients
from splatwise.backends.photos import storage_on
from splatwise.backends.replay import Arena
from splatwise.backends.step import LossTarget
from splatwise.backends.step_queue import BATCH, QueuedStep, Report, StepQueue
from splatwise.backends.tensor_step import TensorStepper

SLOT_FLOATS = 12  # at most: of a conic, its absgrad, its colour and its depth


class CudaQueue(StepQueue[TensorStepper]):
    def __init__(self, launch: Launcher, stepper: TensorStepper, ordered: bool) -> None:
        super().__init__(stepper, pair_limit(launch.device, SLOT_FLOATS * ordered))
        self._launcher, self._ordered = launch, ordered
        self._arena = Arena(partial(launch.empty, dtype=torch.uint8), self._recordings.clear)
        self._reports = launch.zeros(BATCH, 2 + WARPS, dtype=torch.int32)
        self._rows, self._stall = self._reports.unbind(), launch.zeros(1, dtype=torch.int32)

    def _kind(self, step: QueuedStep) -> tuple[Hashable, ...]:
        return *super()._kind(step), splitting.in_order(self._ordered)

    def _changes(self, step: QueuedStep, slot: int) -> dict[str, Any]:
        view, photo = step.view, step.target.photo
        return {
            **camera_arguments(view),
            **update_arguments(step.update),
            "backgrounds": view.behind,
            "photo": storage_on(self._launcher.device, photo),
            "first_byte": photo.storage_offset(),
            "report": self._rows[slot],
            "not_finite": self._rows[slot],
        }

    def _record(self, step: QueuedStep) -> Recorder:
        view, target, given = step.view, step.target, self._changes(step, 0)
        launch = Recorder(self._launcher, self._arena, set(given))
        splats = Preprocess(launch, self._stepper.state, view)
        inputs, raster = splats.inputs, splats.raster
        bins = Bins(launch, inputs, raster, splats.rows, self._limit, capacity=step.capacity)
        frame = Frame(launch, inputs, raster, bins, backgrounds=given["backgrounds"])

        image, truth, weights = _target(launch, frame.planes[0], target, given)
        loss = Comparison(launch, image, truth, target.l1_weight, target.ssim_weight, slopes=True)
        d_planes: Gradients = (d_compared := loss.gradient((1.0,), weights)), None
        more_scores = None
        if target.thinness:
            d_planes, more_scores = _thinness(launch, frame.planes, d_compared, target.thinness)
        d = frame.backward(d_planes, splitting.REDUCTION, splitting.in_order(self._ordered))
        launch(
            *("step", "Report", 1),
            count=bins.count,
            capacity=step.capacity,
            slot_ends=bins.slot_ends,
            score_count=len(loss.scores),
            scores=loss.scores,
            more_count=0 if more_scores is None else len(more_scores),
            more_scores=more_scores,
            report=given["report"],
            stalled=self._stall,
        )
        splats.backward(d, step.update, given["not_finite"], stalled=self._stall)
        return launch

    def _fetch(self, count: int) -> Callable[[], list[Report]]:
        fetched = self._launcher.fetch(self._reports)

        def reports() -> list[Report]:
            rows = fetched().numpy()[:count]
            scores = rows[:, 2:].view(np.float32).sum(1)
            return [*map(Report, rows[:, 1].tolist(), rows[:, 0].tolist(), scores.tolist())]

        return reports

    def _restart(self) -> None:
        self._stall.zero_()


def _target(
    launch: Launcher, image: Tensor, target: LossTarget, given: Arguments
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The two images to compare, and the pixels' weights if the photo is masked."""
    (height, width, channels), strides = target.photo.shape, target.photo.stride()
    truth = launch.empty(1, height, width, 3)
    weights = launch.empty(height, width) if target.masked else None
    compared = launch.empty(*truth.shape) if target.masked or target.thinness else None
    launch(
        *("step", "Target", blocks_for(width * height)),
        **{name: given[name] for name in ("photo", "first_byte", "backgrounds")},
        **dict(zip(("row_bytes", "pixel_bytes", "channel_bytes"), strides, strict=True)),
        width=width,
        height=height,
        channels=channels,
        image_channels=image.shape[-1],
        image=image,
        compared=compared,
        target=truth,
        weights=weights,
    )
    return image if compared is None else compared, truth, weights


def _thinness(
    launch: Launcher, planes: Sequence[Tensor], d_compared: Tensor, weight: float
) -> tuple[Gradients, Tensor]:
    """The planes' gradients, and the shares of the loss."""
    image, alpha, distortion, _ = planes
    d_image, d_distortion = launch.empty(*image.shape), launch.empty(*distortion.shape)
    scores = launch.empty((blocks := blocks_for(alpha.numel())) * WARPS)
    launch(
        *("step", "Thinness", blocks),
        count=alpha.numel(),
        weight=weight / alpha.numel(),
        image=image,
        alpha=alpha,
        distortion=distortion,
        d_compared=d_compared,
        d_image=d_image,
        d_distortion=d_distortion,
        scores=scores,
    )
    return (d_image, None, d_distortion, None), scores
