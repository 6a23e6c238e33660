"""What changes over a run. Each answer follows from the step, so a run can resume anywhere."""

import math

from splatwise.training.component import Policy
from splatwise.training.plan import Plan

# Shares of the run.
_SH_STAGE = 0.1
_COOLING_FROM = 0.6
_FULL_SIZE_FROM = 0.75

_FIRST_RESOLUTION, _RESOLUTION_STAGES = 0.3, 4
_LEAST_SIDE = 128  # pixels; the longer side of a photo shrinks no further
_SH_EVERY = 3  # steps; the harmonics are three quarters of Adam's memory traffic
_TUNED_STEPS = 2500  # a longer run can afford gentler rates

GSPLAT_STEPS = 7000
_MOST_HASTE = 4  # times gsplat's rates, which is about those of the default recipe


class Schedule(Policy):
    """Learning rates, SH degree and resolution for each step, counted from 0.

    These are the default recipe's: override those that are to differ. `self.plan` has the run's
    `steps`, `max_gaussians` and `scene_scale`.

    Example:
        >>> class FrozenPositions(Schedule):
        ...     def rates(self, step):
        ...         return super().rates(step) | {"means": 0.0}
    """

    def rates(self, step: int) -> dict[str, float]:
        """Adam's rates, by the names of `GaussianModel`.

        That of "means" is in units of the scene's scale. An attribute that has none takes that
        of "sh0".
        """
        done = step / self.plan.steps
        pace = min(1, math.sqrt(_TUNED_STEPS / self.plan.steps))
        cooling = 0.15 ** (max(0, done - _COOLING_FROM) / (1 - _COOLING_FROM))
        return {
            "means": 6e-4 * pace * 0.015**done,
            "quats": 6e-3 * pace * cooling,
            "scales": 2e-2 * pace * cooling,
            "opacities": 5e-2 * cooling,
            "sh0": 1.2e-2 * pace * cooling,
            "shN": 0.0 if step % _SH_EVERY else 2e-3 * pace * cooling,
        }

    def sh_degree(self, step: int) -> int:
        """The highest degree in use. The trainer limits it to the model's."""
        return int(step / self.plan.steps / _SH_STAGE)

    def resolution(self, step: int) -> float:
        """The factor on the photos' sides. Each new value has every photo resized again."""
        stage = math.floor(step / self.plan.steps / _FULL_SIZE_FROM * _RESOLUTION_STAGES)
        first = min(max(_FIRST_RESOLUTION, _LEAST_SIDE / self.plan.photo_side), 1)
        return math.pow(first, max(0, 1 - stage / _RESOLUTION_STAGES))


class GsplatSchedule(Schedule):
    """That of gsplat's example trainer."""

    def rates(self, step: int) -> dict[str, float]:
        return {
            "means": 1.6e-4 * 0.01 ** (step / self.plan.steps),
            "quats": 1e-3,
            "scales": 5e-3,
            "opacities": 5e-2,
            "sh0": 2.5e-3,
            "shN": 2.5e-3 / 20,
        }

    def sh_degree(self, step: int) -> int:
        return step // shortened(1000, self.plan)

    def resolution(self, step: int) -> float:
        return 1.0


class MCMCSchedule(GsplatSchedule):
    """MCMC adds few Gaussians in a short run, so those that it has must change sooner."""

    def rates(self, step: int) -> dict[str, float]:
        rates = super().rates(step)
        if self.plan.revision == 1:
            return rates
        haste = min(math.sqrt(max(GSPLAT_STEPS / self.plan.steps, 1)), _MOST_HASTE)
        return rates | {name: haste * rates[name] for name in ("quats", "scales", "sh0")}


def shortened(steps: int, plan: Plan) -> int:
    """A run that is shorter than gsplat's goes through the same stages in proportion."""
    return max(1, round(steps * min(1, plan.steps / GSPLAT_STEPS)))
