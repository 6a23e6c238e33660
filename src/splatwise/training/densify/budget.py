"""The default densifier: in each round it prunes, then splits by AbsGS's score, up to a budget."""

import math

import torch
from torch import Tensor

from splatwise.core.activations import sigmoid
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.morton import morton_order
from splatwise.core.ranks import Ranks
from splatwise.training.background.air import haze
from splatwise.training.densify.base import Densifier
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.densify.sightlines import Sightlines
from splatwise.training.model import GaussianModel

# By `Plan.revision`: the share of the run in which it grows, and the power of the round that the
# count follows. The rest settles the last halves, and mends what pruning uncovered.
_UNTIL, _GROWTH_POWER = {1: 0.72, 2: 0.6}, {1: 1.3, 2: 1.0}
_ROUNDS, _LEAST_ROUND_STEPS = 21, 10
_SURVEY_STEPS = 20  # between limits on size, in which a scale grows by half at most
_MIN_OPACITY = 0.01
_MAX_GROWTH = 0.5  # in one round; beyond that, nearly all would split whatever their score

# Two halves that look much like their parent, as factors on its own values. Each lies one standard
# deviation along its longest axis.
_HALF_LENGTH, _HALF_WIDTH, _HALF_OPACITY = 0.55, 0.88, 0.6


class BudgetDensifier(Densifier):
    def __init__(self, free_space: FreeSpace) -> None:
        self._free_space = free_space
        self._sightlines = Sightlines(free_space.viewpoints, free_space.points)

    def needs_absgrad(self, step: int) -> bool:
        return step < self._rounds() * self._round_steps()

    def after_step(self, model: GaussianModel, step: int) -> None:
        sightlines = self._sightlines if self.plan.revision > 1 else None
        every = _SURVEY_STEPS if self._sightlines.is_survey else self._round_steps()
        if sightlines and step % every == every - 1:
            sightlines.limit_sizes(model, self._free_space.sky)
        round_, rest = divmod(step + 1, self._round_steps())
        if rest or round_ > self._rounds():
            return
        # In two passes' time every view has had its turn, so what has not moved no view needs.
        idle = step - model.state.stepped > 2 * self.plan.views
        unwanted = idle | self._free_space.floaters(model["means"])
        if sky := self._free_space.sky:
            unwanted |= haze(model, sky)

        # From wherever the count now stands.
        power = _GROWTH_POWER[self.plan.revision]
        before, after = (((round_ - i) / self._rounds()) ** power for i in (1, 0))
        room = self.plan.max_gaussians - len(model)
        target = len(model) + round(room * (after - before) / (1 - before))
        densify(model, self._gradients(model), unwanted, target, sightlines)

    def _gradients(self, model: GaussianModel) -> Tensor:
        """Pixels that pull a Gaussian in opposite directions show error that it cannot fix alone.

        The first revision had only signed sums for discs and on several ranks.
        """
        signed = self.plan.revision == 1 and (model.flat or Ranks.current().count > 1)
        return model.grad2d if signed else model.absgrad2d

    def _growing_steps(self) -> float:
        return _UNTIL[self.plan.revision] * self.plan.steps

    def _round_steps(self) -> int:
        return max(int(self._growing_steps() / _ROUNDS), _LEAST_ROUND_STEPS)

    def _rounds(self) -> int:
        return min(int(self._growing_steps() / self._round_steps()), _ROUNDS)


def densify(
    model: GaussianModel,
    gradients: Tensor,
    unwanted: Tensor,
    target: int,
    sightlines: Sightlines | None = None,
) -> None:
    """Drop `unwanted` [N] and the faint, unless that is all, then grow towards `target`."""
    ids, sides = _successors(model, gradients, unwanted, target)
    model.select(ids)
    halves = sides.nonzero()[:, 0]
    _halve(model, halves, sides[halves], sightlines)
    model.reset_statistics()


def _successors(
    model: GaussianModel, gradients: Tensor, unwanted: Tensor, target: int
) -> tuple[Tensor, Tensor]:
    """Each new Gaussian's id in the model, and which half of that it is: -1, 1, or 0 for all."""
    alive = ~unwanted & (sigmoid(model["opacities"]) >= _MIN_OPACITY)
    kept = (alive | ~alive.any()).nonzero()[:, 0]

    # The square root favours what many photos see, without starving what few do.
    scores = gradients[kept] / model.times_blended[kept].clamp(min=1).sqrt()
    count = max(0, min(target - len(kept), math.ceil(_MAX_GROWTH * len(kept))))
    # Positive floats sort like their bits, and torch sorts integers on all threads.
    chosen = scores.float().view(torch.int32).neg().argsort(stable=True)[:count]

    ids = torch.cat([kept, kept[chosen]])
    sides = torch.cat([torch.zeros_like(scores).index_fill_(0, chosen, -1), scores.new_ones(count)])
    # On a Z curve, the Gaussians that a view sees, and those of one tile, lie together in memory.
    order = morton_order(model["means"][ids])
    return ids[order], sides[order]


def _halve(model: GaussianModel, ids: Tensor, sides: Tensor, sightlines: Sightlines | None) -> None:
    """Make each Gaussian the half of itself on side -1 or 1 of its longest axis.

    With `sightlines`, that is the axis that looks longest: halves in line with a camera show it
    nothing new, and stray from the surface.
    """
    log_scales = apparent = model["scales"][ids]
    if sightlines:
        shown = sightlines.foreshortening(model["means"][ids], model["quats"][ids])
        apparent = log_scales + shown.log()
    longest = torch.nn.functional.one_hot(apparent.argmax(-1), 3).to(log_scales)
    axis = (quat_to_rotmat(model["quats"][ids]) * (longest * log_scales.exp())[:, None]).sum(-1)
    model["means"][ids] += sides[:, None] * axis
    model["scales"][ids] += longest * math.log(_HALF_LENGTH) + (1 - longest) * math.log(_HALF_WIDTH)
    opacities = _HALF_OPACITY * sigmoid(model["opacities"][ids])
    model["opacities"][ids] = (opacities / (1 - opacities)).log()
    model.reset_moments(ids)
