"""A model in training, laid out so that a step touches only the Gaussians that it drew.

Each Gaussian's values share one cache line, and its higher harmonics fill whole vectors.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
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
    """The columns of `State.statistics`: sums over views, for densification."""

    GRAD2D = 0  # the length of the gradient of a shift on the screen, per half image
    ABSGRAD2D = 1  # that of its sum of absolute values over pixels (AbsGS), if that was gathered
    DRAWN = 2  # 1 if it was not culled
    BLENDED = 3  # 1 if it got a gradient


class State(NamedTuple):
    values: Tensor  # [N, ROW]
    moments: Tensor  # [N, 2, ROW], Adam's first and second
    sh: Tensor  # [N, 3, S]: each channel's coefficients from the second on, padded to ROWs
    sh_moments: Tensor  # [N, 2, 3, S]
    stepped: Tensor  # [N] int32, the last `Update.count` that moved each Gaussian
    statistics: Tensor  # [N, 4]


def state_bytes(sh_degree: int) -> int:
    """For each Gaussian."""
    return 4 * (3 * (ROW + 3 * _sh_width((sh_degree + 1) ** 2 - 1)) + 1 + len(Statistic))


def _sh_width(used: int) -> int:
    """The room for so many harmonics of one channel, in whole vectors."""
    return -(-used // ROW) * ROW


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


def rates_row(rates: Mapping[str, float]) -> Tensor:
    """`Update.rates`, from a rate for each of `COLUMNS`."""
    row = np.zeros(ROW, np.float32)
    for name, columns in COLUMNS.items():
        row[columns] = rates[name]
    return torch.from_numpy(row)


def to_rows(fields: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Parameters, or their gradients, laid out like `State.values` and `State.sh`."""
    count, used = fields["shN"].shape[:2]
    values = fields["means"].new_zeros(count, ROW)
    sh = values.new_zeros(count, 3, _sh_width(used))
    for name, view in from_rows(values, sh, math.isqrt(used + 1) - 1).items():
        view.copy_(fields[name].detach())
    return values, sh


def from_rows(values: Tensor, sh: Tensor, sh_degree: int, flat: bool = False) -> dict[str, Tensor]:
    """The reverse, as views."""
    views = {name: values[:, columns] for name, columns in COLUMNS.items()}
    return views | {
        "opacities": views["opacities"][:, 0],
        "scales": views["scales"][:, : 2 if flat else 3],
        "sh0": views["sh0"][:, None],
        "shN": sh[..., : (sh_degree + 1) ** 2 - 1].mT,
    }
