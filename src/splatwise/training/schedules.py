"""What changes over a run. Each answer follows from the step, so a run can resume anywhere."""

import math

from splatwise.training.component import Policy
from splatwise.training.plan import USUAL_OVERLAP, USUAL_SPACING, Plan

# Shares of the run.
_SH_STAGE = 0.04
_COOLING_FROM, _SETTLING_FROM = 0.6, 0.8

_FIRST_STRIDE, _LAST_STRIDE = 2.1, 0.8  # in units of the Gaussians' spacing
_LEAST_SIDE = 128  # pixels; the longer side of a photo shrinks no further
_SH_EVERY = 3  # steps; the harmonics are three quarters of Adam's memory traffic
_TUNED_STEPS = 2500  # a longer run can afford gentler rates

GSPLAT_STEPS = 7000
_MOST_HASTE = 4  # times gsplat's rates, which is about those of the default recipe


class Schedule(Policy):
    """Learning rates, SH degree, resolution and stride for each step, counted from 0.

    These are the default recipe's: override those that are to differ. `self.plan` has the run's
    `steps`, `max_gaussians` and `scene_scale`.

    Example:
        >>> class FrozenPositions(Schedule):
        ...     def rates(self, step):
        ...         return super().rates(step) | {"means": 0.0}
    """

    # Adam's. Gaussians split every few dozen steps, and their gradients change as fast.
    betas = (0.7, 0.99)

    def rates(self, step: int) -> dict[str, float]:
        """Adam's rates, by the names of `GaussianModel`.

        That of "means" is in units of the scene's scale. An attribute that has none takes that
        of "sh0".
        """
        plan = self.plan
        done, pace = step / plan.steps, _pace(plan)
        cooling = 1 - 0.98 * max(0, done - _COOLING_FROM) / (1 - _COOLING_FROM)
        settling = min(1, (1 - done) / (1 - _SETTLING_FROM) + 0.05)
        # A Gaussian with few pixels to go by needs small steps, or it follows their noise. One
        # with few photos would use its harmonics to paint each photo's own errors.
        by_pixels = min(max(plan.spacing / USUAL_SPACING, 0.4), 1)
        by_photos = min(plan.overlap / USUAL_OVERLAP, 1)
        fall = min(12 * plan.spacing / plan.photo_side, 0.04)
        return {
            "means": 7.8e-4 * pace * by_pixels * fall**done * settling,
            "quats": 6e-3 * pace * cooling,
            "scales": 2e-2 * pace * cooling,
            "opacities": 5e-2 * cooling,
            "sh0": 6e-3 * pace * by_pixels * cooling,
            "shN": 0.0 if step % _SH_EVERY else 4e-3 * pace * by_pixels * by_photos * cooling,
        }

    def sh_degree(self, step: int) -> int:
        """The highest degree in use. The trainer limits it to the model's."""
        return int(step / self.plan.steps / _SH_STAGE)

    def resolution(self, step: int) -> float:
        """The factor on the photos' sides. Each new value has every photo resized again."""
        return 1.0

    def stride(self, step: int) -> int:
        """The step learns from every so many pixels of the resized photo, in each direction.

        It shrinks with the Gaussians. A schedule with a `resolution` of its own gets every pixel.
        """
        if type(self).resolution is not Schedule.resolution:
            return 1
        done = step / self.plan.steps
        stride = self.plan.spacing * _FIRST_STRIDE * math.pow(_LAST_STRIDE / _FIRST_STRIDE, done)
        return max(min(round(stride), self.plan.photo_side // _LEAST_SIDE), 1)


class ShrinkingSchedule(Schedule):
    """With shrunk photos in place of a stride: four stages, to full size at 75% of the run."""

    def resolution(self, step: int) -> float:
        stage = math.floor(step / self.plan.steps / 0.75 * 4)
        first = min(max(0.3, _LEAST_SIDE / self.plan.photo_side), 1)
        return math.pow(first, max(0, 1 - stage / 4))


class Revision1Schedule(ShrinkingSchedule):
    """The default recipe's, for a run that the first release began."""

    betas = (0.9, 0.999)

    def rates(self, step: int) -> dict[str, float]:
        done, pace = step / self.plan.steps, _pace(self.plan)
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
        return int(step / self.plan.steps / 0.1)


class GsplatSchedule(Schedule):
    """That of gsplat's example trainer."""

    betas = (0.9, 0.999)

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


def _pace(plan: Plan) -> float:
    return min(1, math.sqrt(_TUNED_STEPS / plan.steps))
