"""What a run tells of its steps, which on a GPU end some time after they are taken."""

from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from splatwise.training.step import LateResult, StepResult


@dataclass(frozen=True)
class StepReport:
    """What a callback is told after each step."""

    step: int  # steps done, from 1
    loss: float
    gaussians: int
    not_finite: int  # gradients of Gaussians that were not finite and were held back, so far
    seconds: float  # spent in steps, so far
    scores: dict[str, Any] | None  # as from `Trainer.evaluate`, at the config's `eval_steps`


class _Taken(NamedTuple):
    step: int
    gaussians: int
    seconds: float
    result: StepResult | LateResult


class Backlog:
    """The steps that have been taken but not reported, oldest first."""

    def __init__(self, not_finite: int) -> None:
        self._not_finite, self._steps = not_finite, deque[_Taken]()

    def add(
        self, step: int, gaussians: int, seconds: float, result: StepResult | LateResult
    ) -> None:
        self._steps.append(_Taken(step, gaussians, seconds, result))

    def not_finite(self) -> int:
        """In the whole run. This waits for every step to end."""
        return self._not_finite + sum(taken.result.not_finite for taken in self._steps)

    def ended(self) -> list[StepReport]:
        """Takes out those that need no wait."""
        reports = []
        while self._steps and self._steps[0].result.ready:
            step, gaussians, seconds, result = self._steps.popleft()
            self._not_finite += result.not_finite
            reports.append(
                StepReport(step, result.loss, gaussians, self._not_finite, seconds, None)
            )
        return reports
