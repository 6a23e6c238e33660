"""A round of the budgeted recipe: prune, then split the Gaussians that are under most strain."""

import math

import torch
from torch import Tensor

from splatwise.backends.state import Statistic
from splatwise.core.activations import sigmoid
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.morton import morton_order
from splatwise.training.model import Model

_MIN_OPACITY = 0.01
_MAX_GROWTH = 0.5  # in one round; beyond that the strain would not be choosing

# Two halves that look much like their parent, as factors on its own values. Each lies one standard
# deviation along its longest axis.
_HALF_LENGTH, _HALF_WIDTH, _HALF_OPACITY = 0.55, 0.88, 0.6


def refine(model: Model, unwanted: Tensor, target: int) -> None:
    """Drop `unwanted` [N] and the faint, unless that is all, then grow towards `target`."""
    ids, sides = _successors(model, unwanted, target)
    model.select(ids)
    halves = sides.nonzero()[:, 0]
    _halve(model, halves, sides[halves])
    model.state.statistics.zero_()


def _successors(model: Model, unwanted: Tensor, target: int) -> tuple[Tensor, Tensor]:
    """Each new Gaussian's id in the model, and which half of that it is: -1, 1, or 0 for all."""
    alive = ~unwanted & (sigmoid(model["opacities"]) >= _MIN_OPACITY)
    kept = (alive | ~alive.any()).nonzero()[:, 0]

    # Pixels that pull a Gaussian in opposite directions show error that it cannot fix alone.
    # The square root favours what many photos see, without starving what few do.
    statistics = model.state.statistics[kept]
    absgrad2d = (
        statistics[:, Statistic.ABSGRAD2D] / statistics[:, Statistic.BLENDED].clamp(min=1).sqrt()
    )
    count = max(0, min(target - len(kept), math.ceil(_MAX_GROWTH * len(kept))))
    chosen = absgrad2d.argsort(descending=True, stable=True)[:count]

    ids = torch.cat([kept, kept[chosen]])
    sides = torch.cat(
        [torch.zeros_like(absgrad2d).index_fill_(0, chosen, -1), absgrad2d.new_ones(count)]
    )
    # On a Z curve, the Gaussians that a view sees, and those of one tile, lie together in memory.
    order = morton_order(model["means"][ids])
    return ids[order], sides[order]


def _halve(model: Model, ids: Tensor, sides: Tensor) -> None:
    """Make each Gaussian the half of itself on side -1 or 1 of its longest axis."""
    log_scales = model["scales"][ids]
    longest = torch.nn.functional.one_hot(log_scales.argmax(-1), 3).to(log_scales)
    axis = (quat_to_rotmat(model["quats"][ids]) * (longest * log_scales.exp())[:, None]).sum(-1)
    model["means"][ids] += sides[:, None] * axis
    model["scales"][ids] += longest * math.log(_HALF_LENGTH) + (1 - longest) * math.log(_HALF_WIDTH)
    opacities = _HALF_OPACITY * sigmoid(model["opacities"][ids])
    model["opacities"][ids] = (opacities / (1 - opacities)).log()
    model.forget(ids)
