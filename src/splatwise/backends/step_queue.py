"""Keeping a GPU busy: the host queues whole steps ahead of it, and hears of them later.

A step's (splat, tile) pairs are counted on the device, so its buffers are sized by a capacity. One
that has more pairs than that stalls the queue: it and the steps behind it change nothing. Once the
host hears of it, it takes them again with more room. So no bit depends on the capacity.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from splatwise.backends.replay import Arena, Recording
from splatwise.backends.state import Update
from splatwise.backends.step import Drawing, LossTarget, RenderView, Stepper, ViewResult

S = TypeVar("S", bound=Stepper)

BATCH = 8  # steps whose reports come back together; the host gets at most two batches ahead

_TIGHT, _AMPLE = 1.1, 1.4  # the capacity over the most pairs so far: when it grows, and to what
_MOST_RECORDINGS = 64
_WARY_STEPS = 64  # that each wait, after one past the limit: more are likely, and each would stall


class Report(NamedTuple):
    pairs: int
    not_finite: int
    score: float


class QueuedStep:
    """Its result's score is its loss. `in_parts` takes the same step on a plain stepper."""

    def __init__(
        self,
        queue: "StepQueue[Any]",
        view: RenderView,
        target: LossTarget,
        update: Update,
        in_parts: Callable[[Stepper], ViewResult],
    ) -> None:
        self.view, self.target, self.update, self.in_parts = view, target, update, in_parts
        self.capacity = 0  # that it was launched with
        self.overflow = 0  # its pairs, if they were what stalled the queue
        self._outcome: StepQueue[Any] | ViewResult = queue

    @property
    def ready(self) -> bool:
        return isinstance(self._outcome, ViewResult)

    def result(self) -> ViewResult:
        """Unless it is `ready`, this waits for all that is queued."""
        while not isinstance(self._outcome, ViewResult):
            self._outcome.settled()
        return self._outcome

    def finish(self, result: ViewResult) -> None:
        self._outcome = result


class StepQueue(ABC, Generic[S]):
    """A `Stepper` that can also `submit` the common step. All else waits for what is queued."""

    out_of_memory: type[Exception] = torch.cuda.OutOfMemoryError

    _arena: Arena[Any]  # of the recordings

    def __init__(self, stepper: S, limit: int) -> None:
        self._stepper = stepper
        self._limit = limit  # of a step's pairs; one with more is drawn in parts
        self.pairs = 0  # the most that a step has had, once one has reported
        self._capacity = 0
        self._recordings: dict[Hashable, Recording] = {}
        self._steps: deque[QueuedStep] = deque()  # that have no result yet
        self._unsent = 0  # reports that lie on the device
        self._coming: deque[Callable[[], list[Report]]] = deque()
        self._stalled, self._wary = False, 0

    @abstractmethod
    def _record(self, step: QueuedStep) -> Recording: ...

    @abstractmethod
    def _changes(self, step: QueuedStep, slot: int) -> dict[str, Any]:
        """The arguments that differ between steps of one `_kind`. Its report goes to `slot`."""

    @abstractmethod
    def _fetch(self, count: int) -> Callable[[], list[Report]]:
        """Start to bring back the first so many reports. The function waits for just those."""

    @abstractmethod
    def _restart(self) -> None:
        """End a stall."""

    def _kind(self, step: QueuedStep) -> tuple[Hashable, ...]:
        view, target, settings = step.view, step.target, step.view.projection
        return (
            *(view.degree, view.absgrad, view.sorts_by_distance, settings.intrinsics.lens),
            *(settings.near_plane, settings.far_plane, settings.radius_clip, settings.eps2d),
            *(settings.antialiased, settings.surfels, target.photo.shape, target.photo.stride()),
            *(target.l1_weight, target.ssim_weight, target.masked, target.thinness),
        )

    @staticmethod
    def takes(view: RenderView, target: LossTarget) -> bool:
        """Whether the host needs nothing of this view to end its step."""
        wants_more = view.wants_camera or view.wants_screen or target.gains is not None
        return view.batch == view.ranks.count == 1 and not wants_more

    def submit(self, step: QueuedStep) -> None:
        self._launch(step)
        if self._unsent == BATCH:
            self._send()
        if len(self._coming) > 1:
            self._collect()
        if self._stalled or self._wary or not self.pairs:
            self._settle()

    def settled(self) -> S:
        """The stepper within, once every step has been taken."""
        with suppress(self.out_of_memory):  # it comes again in `submit`, whose caller can make room
            self._settle()
        return self._stepper

    @property
    def size(self) -> int:
        return self._stepper.size

    def read(self, name: str) -> Tensor:
        return self.settled().read(name)

    def write(self, name: str, whole: Tensor) -> None:
        self.settled().write(name, whole)

    def has_kernel_for(self, view: RenderView, target: LossTarget) -> bool:
        return self._stepper.has_kernel_for(view, target)

    def draw(self, view: RenderView) -> Drawing:
        return self.settled().draw(view)

    def adam(self, update: Update) -> int:
        return self.settled().adam(update)

    def _settle(self) -> None:
        void = self._drain()
        try:
            for step in void:
                self._retake(step)
        finally:
            for step in void:
                if not step.ready:
                    step.finish(ViewResult(0, math.nan))

    def _launch(self, step: QueuedStep) -> None:
        if self._capacity < min(_TIGHT * self.pairs + 1, self._limit):
            self._capacity = min(math.ceil(_AMPLE * self.pairs) + 1, self._limit)
            self._recordings.clear()
        step.capacity, kind = self._capacity, self._kind(step)
        if (recording := self._recordings.get(kind)) is None:
            if len(self._recordings) == _MOST_RECORDINGS:
                self._recordings.clear()
            recording = self._recordings[kind] = self._record(step)
        recording.replay(self._changes(step, self._unsent))
        self._steps.append(step)
        self._unsent += 1

    def _send(self) -> None:
        self._coming.append(self._fetch(self._unsent))
        self._unsent = 0

    def _collect(self) -> None:
        reports = self._coming[0]()  # Ctrl-C is likeliest to come here, and must not lose them
        self._coming.popleft()
        for pairs, not_finite, score in reports:
            self.pairs = max(self.pairs, pairs, 1)
            self._wary = _WARY_STEPS if pairs > self._limit else max(self._wary - 1, 0)
            if self._stalled:
                continue
            if pairs > self._steps[0].capacity:
                self._stalled, self._steps[0].overflow = True, pairs
            else:
                step = self._steps.popleft()
                step.finish(ViewResult(not_finite, step.target.loss_of(score)))

    def _drain(self) -> list[QueuedStep]:
        """Wait for every report, and return the steps that a stall made void."""
        if self._unsent:
            self._send()
        while self._coming:
            self._collect()
        if self._stalled:
            self._restart()
        void, self._steps, self._stalled = [*self._steps], deque(), False
        return void

    def _retake(self, step: QueuedStep) -> None:
        while not step.ready:
            if step.overflow > self._limit:
                self._arena.clear()  # each part may need as much
                step.finish(step.in_parts(self._stepper))
            else:
                self._launch(step)
                self._drain()
