"""A model in training, laid out so that a step touches only the Gaussians that it drew.

Each Gaussian's values share one cache line, and its higher harmonics fill whole vectors.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

ROW = 16  # floats
# The columns of `State.values`, under the names that gsplat's strategies use.
COLUMNS = {
    "means": slice(0, 3),
    "opacities": slice(3, 4),  # a logit
    "quats": slice(4, 8),
    "scales": slice(8, 11),  # logarithms
    "sh0": slice(12, 15),
}


class Statistic(IntEnum):
    """The columns of `State.statistics`: sums over views. Screen gradients are per half image."""

    GRAD2D = 0  # the length of the gradient of means2d
    ABSGRAD2D = 1  # that of its absgrad, if that was gathered
    DRAWN = 2  # 1 if it was not culled
    BLENDED = 3  # 1 if it got a gradient


class State(NamedTuple):
    values: Tensor  # [N, ROW]
    moments: Tensor  # [N, 2, ROW], Adam's first and second
    sh: Tensor  # [N, 3, S]: each channel's coefficients from the second on, padded to ROWs
    sh_moments: Tensor  # [N, 2, 3, S]
    stepped: Tensor  # [N] int32, the last `Update.count` that moved each Gaussian
    statistics: Tensor  # [N, 4]


class Skipped(IntEnum):
    """What Adam does about a Gaussian that got no gradient in a step."""

    DEFERRED = 0  # it makes up for the missed steps when it next gets one
    STEPPED = 1  # it moves at once, as in plain Adam
    FORGOTTEN = 2  # nothing, as in gsplat's selective Adam


@dataclass(frozen=True)
class Update:
    """One step of Adam. Gaussians whose gradient is not finite are counted, and do not move."""

    count: int  # from 1
    rates: Tensor  # [ROW]
    sh_rate: float  # at zero their moments are left alone too, which saves most of a step's traffic
    skipped: Skipped = Skipped.DEFERRED
    # The loss gains these times each opacity and each scale, of the Gaussians that move.
    opacity_cost: float = 0.0
    scale_cost: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-15
