"""Pruning, and splitting the Gaussians with the highest scores in halves."""

import math

import torch
from torch import Tensor

from splatwise.core.activations import sigmoid
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.morton import morton_order
from splatwise.training.densify.sightlines import Sightlines
from splatwise.training.model import GaussianModel

MIN_OPACITY = 0.01
_MAX_GROWTH = 0.5  # in one round; beyond that, nearly all would split whatever their score

# Two halves that look much like their parent, as factors on its own values. Each lies one standard
# deviation along its longest axis.
HALF_LENGTH, HALF_WIDTH, HALF_OPACITY = 0.55, 0.88, 0.6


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


def split_count(kept: int, target: int) -> int:
    """How many of those that are kept are to be split."""
    return max(0, min(target - kept, math.ceil(_MAX_GROWTH * kept)))


def _successors(
    model: GaussianModel, gradients: Tensor, unwanted: Tensor, target: int
) -> tuple[Tensor, Tensor]:
    """Each new Gaussian's id in the model, and which half of that it is: -1, 1, or 0 for all."""
    alive = ~unwanted & (sigmoid(model["opacities"]) >= MIN_OPACITY)
    kept = (alive | ~alive.any()).nonzero()[:, 0]

    # The square root favours what many photos see, without starving what few do.
    scores = gradients[kept] / model.times_blended[kept].clamp(min=1).sqrt()
    count = split_count(len(kept), target)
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
    model["scales"][ids] += longest * math.log(HALF_LENGTH) + (1 - longest) * math.log(HALF_WIDTH)
    opacities = HALF_OPACITY * sigmoid(model["opacities"][ids])
    model["opacities"][ids] = (opacities / (1 - opacities)).log()
    model.reset_moments(ids)
