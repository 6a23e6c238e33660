"""The common training step as one recording."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from splatwise.backends.replay import Arena
from splatwise.backends.step_queue import BATCH, QueuedStep, Report, StepQueue
from splatwise.backends.webgpu import passes
from splatwise.backends.webgpu.binning import pair_limit
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.errors import DeviceMemoryError
from splatwise.backends.webgpu.recording import Recorder
from splatwise.backends.webgpu.state import update_arguments
from splatwise.backends.webgpu.training import DeviceStepper

_SHARING = 4  # steps


class _Step(NamedTuple):
    """Its photo is copied in and its report is copied out, so that no bind group ever changes."""

    device: Device
    photo: Buffer
    kernels: Recorder
    report: Buffer

    def replay(self, changes: Mapping[str, Any]) -> None:
        self.device.copy(changes["photo_source"], self.photo)
        self.kernels.replay(changes)
        self.device.copy(self.report, changes["report_target"])


class WebGpuQueue(StepQueue[DeviceStepper]):
    out_of_memory = DeviceMemoryError

    def __init__(self, stepper: DeviceStepper) -> None:
        device = stepper.device
        super().__init__(stepper, pair_limit(device))
        self._device, self._pages = device, stepper.pages
        self._arena = Arena(device.empty, self._recordings.clear, device.limits.words)
        self._report = device.zeros(passes.REPORT_WORDS)
        self._reports = device.empty(BATCH * passes.REPORT_WORDS)

    def _launch(self, step: QueuedStep) -> None:
        super()._launch(step)
        # A submission is dear, so while the device has work, light steps share one. Together they
        # keep it from its display no longer than the heaviest step could.
        if (
            not self._coming
            or self._unsent % _SHARING == 0
            or _SHARING * step.capacity > self._limit
        ):
            self._device.flush()

    def _kind(self, step: QueuedStep) -> tuple[Hashable, ...]:
        if self._pages is not self._stepper.pages:  # a round of densification has made new ones
            self._pages = self._stepper.pages
            self._recordings.clear()
            self._device.release()  # the old pages, which are too small to serve again
        return *super()._kind(step), _words(step)

    def _changes(self, step: QueuedStep, slot: int) -> dict[str, Any]:
        return {
            **passes.view_arguments(step.view),
            **update_arguments(step.update),
            "background": step.view.behind,
            "first_byte": step.target.photo.storage_offset(),
            "photo_source": self._stepper.photos[step.target.photo],
            "report_target": self._reports[slot * passes.REPORT_WORDS :],
        }

    def _record(self, step: QueuedStep) -> _Step:
        camera = "view", "focal", "principal", "eye"
        varying = {*camera, *update_arguments(step.update), "background", "first_byte"}
        recorder = Recorder(self._device, self._arena, varying, step.capacity)
        kernels = passes.Passes(recorder, self._stepper, step.view)
        photo = recorder.empty(_words(step))
        d_image = kernels.l1_ssim_loss(step.target, photo, self._report)
        weight = step.target.thinness
        d_distortion = kernels.thinness(weight, self._report) if weight else None
        gradients = kernels.composite_backward(d_image, None, d_distortion)
        kernels.step(gradients, step.update, self._report)
        return _Step(self._device, photo, recorder, self._report)

    def _fetch(self, count: int) -> Callable[[], list[Report]]:
        fetched = self._device.fetch(self._reports[: count * passes.REPORT_WORDS])

        def reports() -> list[Report]:
            rows = fetched()[0].reshape(count, -1)
            pairs, not_finite = rows.view(np.uint32).T[[passes.PAIRS, passes.NOT_FINITE]].tolist()
            scores = map(sum, rows[:, passes.SCORES : passes.D_GAINS].tolist())
            return [*map(Report, pairs, not_finite, scores)]

        return reports

    def _restart(self) -> None:
        self._device.clear(self._report)


def _words(step: QueuedStep) -> int:
    """Of its whole photo."""
    return -(-step.target.photo.untyped_storage().nbytes() // 4)
