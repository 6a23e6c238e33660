"""Splatwise's own recipe: resolution and Gaussians rise together, up to a budget."""

import math
from dataclasses import replace

from splatwise.backends.state import Skipped, Update
from splatwise.training.densify.budget import refine
from splatwise.training.model import Model
from splatwise.training.recipes.base import Recipe

# Shares of the run.
_SH_STAGE = 0.1
_COOLING_FROM = 0.6
_DENSIFY_UNTIL = 0.72  # the rest settles the last halves, and mends what pruning uncovered
_FULL_SIZE_FROM = 0.75

_ROUNDS, _LEAST_ROUND = 21, 10  # of growth and pruning; steps
_FIRST_RESOLUTION, _RESOLUTION_STAGES = 0.3, 4
_LEAST_SIDE = 128  # pixels; the longer side of a photo shrinks no further
_SH_EVERY = 3  # steps; the harmonics are three quarters of Adam's memory traffic
_TUNED_STEPS = 2500  # a longer run can afford gentler rates


class BudgetRecipe(Recipe):
    def sh_degree(self, step: int) -> int:
        return min(int(self._done(step) / _SH_STAGE), self.config.sh_degree)

    def resolution(self, step: int) -> float:
        stage = math.floor(self._done(step) / _FULL_SIZE_FROM * _RESOLUTION_STAGES)
        first = min(max(_FIRST_RESOLUTION, _LEAST_SIDE / self.plan.photo_side), 1)
        return math.pow(first, max(0, 1 - stage / _RESOLUTION_STAGES))

    def absgrad(self, step: int) -> bool:
        return step < self._rounds() * self._round_steps()

    def update(self, step: int, gaussians: int) -> Update:
        done = self._done(step)
        pace = min(1, math.sqrt(_TUNED_STEPS / self.plan.steps))
        cooling = 0.15 ** (max(0, done - _COOLING_FROM) / (1 - _COOLING_FROM))
        rates = {
            "means": (6e-4 * pace, 0.015**done),
            "quats": (6e-3 * pace, cooling),
            "scales": (2e-2 * pace, cooling),
            "opacities": (5e-2, cooling),
            "sh0": (1.2e-2 * pace, cooling),
            "shN": (2e-3 * pace, cooling),
        }
        update = self._update(step, gaussians, rates, Skipped.DEFERRED)
        return replace(update, sh_rate=0.0) if step % _SH_EVERY else update

    def after_step(self, step: int, model: Model) -> None:
        round_, rest = divmod(step + 1, self._round_steps())
        if rest or round_ > self._rounds():
            return
        # In two passes' time every view has had its turn, so what has not moved no view needs.
        idle = step - model.state.stepped > 2 * self.plan.views
        unwanted = idle | self.free_space.floaters(model["means"])

        # The count follows round^1.3, from wherever it now stands.
        before, after = (((round_ - i) / self._rounds()) ** 1.3 for i in (1, 0))
        room = self.plan.max_gaussians - len(model)
        refine(model, unwanted, len(model) + round(room * (after - before) / (1 - before)))

    def _done(self, step: int) -> float:
        return step / self.plan.steps

    def _round_steps(self) -> int:
        return max(int(_DENSIFY_UNTIL * self.plan.steps / _ROUNDS), _LEAST_ROUND)

    def _rounds(self) -> int:
        return min(int(_DENSIFY_UNTIL * self.plan.steps / self._round_steps()), _ROUNDS)
