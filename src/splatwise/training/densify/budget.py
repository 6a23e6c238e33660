"""The default densifier: in each round it prunes, then splits by AbsGS's score, up to a budget."""

from functools import cache, partial

from splatwise.backends.state import Statistic
from splatwise.backends.webgpu.state import DeviceState
from splatwise.core.ranks import Ranks
from splatwise.training.background.air import haze
from splatwise.training.densify.base import Densifier
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.densify.on_webgpu import on_webgpu
from splatwise.training.densify.sightlines import Sightlines
from splatwise.training.densify.split import densify, split_count
from splatwise.training.model import GaussianModel

# By `Plan.revision`: the share of the run in which it grows, and the power of the round that the
# count follows. The rest settles the last halves, and mends what pruning uncovered.
_UNTIL, _GROWTH_POWER = {1: 0.72, 2: 0.6}, {1: 1.3, 2: 1.0}
_ROUNDS, _LEAST_ROUND_STEPS = 21, 10
_SURVEY_STEPS = 20  # between limits on size, in which a scale grows by half at most


class BudgetDensifier(Densifier):
    """It works where the model is: in torch on any of its devices, or in shaders on WebGPU."""

    def __init__(self, free_space: FreeSpace) -> None:
        self._free_space = free_space
        self._sightlines = Sightlines(free_space.viewpoints, free_space.points)
        self._on_webgpu = cache(partial(on_webgpu, free_space=free_space))

    def needs_absgrad(self, step: int) -> bool:
        return step < self._rounds() * self._round_steps()

    def after_step(self, model: GaussianModel, step: int) -> None:
        every = _SURVEY_STEPS if self._sightlines.is_survey else self._round_steps()
        if self.plan.revision > 1 and step % every == every - 1:
            self._limit_sizes(model)
        round_, rest = divmod(step + 1, self._round_steps())
        if not rest and round_ <= self._rounds():
            self._densify(model, step, self._target(len(model), round_))

    def _limit_sizes(self, model: GaussianModel) -> None:
        if isinstance(held := model.held(), DeviceState):
            self._on_webgpu(held.device).limit_sizes(held, self._sightlines.largest)
        else:
            self._sightlines.limit_sizes(model, self._free_space.sky)

    def _densify(self, model: GaussianModel, step: int, target: int) -> None:
        # In two passes' time every view has had its turn, so what has not moved no view needs.
        idle_before = step - 2 * self.plan.views
        score, foreshortens = self._score(model), self.plan.revision > 1
        if isinstance(held := model.held(), DeviceState) and not model.attributes:
            splits = partial(split_count, target=target)
            self._on_webgpu(held.device).densify(held, idle_before, score, splits, foreshortens)
            return
        unwanted = (model.state.stepped < idle_before) | self._free_space.floaters(model["means"])
        if sky := self._free_space.sky:
            unwanted |= haze(model, sky)
        gradients = model.state.statistics[:, score]
        densify(model, gradients, unwanted, target, self._sightlines if foreshortens else None)

    def _target(self, count: int, round_: int) -> int:
        """From wherever the count now stands."""
        power = _GROWTH_POWER[self.plan.revision]
        before, after = (((round_ - i) / self._rounds()) ** power for i in (1, 0))
        growth: float = (self.plan.max_gaussians - count) * (after - before) / (1 - before)
        return count + round(growth)

    def _score(self, model: GaussianModel) -> Statistic:
        """Pixels that pull a Gaussian in opposite directions show error that it cannot fix alone.

        The first revision had only signed sums for discs and on several ranks.
        """
        signed = self.plan.revision == 1 and (model.flat or Ranks.current().count > 1)
        return Statistic.GRAD2D if signed else Statistic.ABSGRAD2D

    def _growing_steps(self) -> float:
        return _UNTIL[self.plan.revision] * self.plan.steps

    def _round_steps(self) -> int:
        return max(int(self._growing_steps() / _ROUNDS), _LEAST_ROUND_STEPS)

    def _rounds(self) -> int:
        return min(int(self._growing_steps() / self._round_steps()), _ROUNDS)
