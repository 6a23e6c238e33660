"""Lenses as the rows of parameters that the kernels read; see `kernels/math/lenses`.

Tables are [I, LENS_PARAMETERS], and are made in float64 on the CPU.
"""

import math
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.polynomial import polynomial
from numpy.typing import NDArray
from torch import Tensor

from splatwise.core.camera_models import FThetaCameraDistortionParameters, FThetaPolynomialType

_Array = NDArray[np.float64]

LENS_PARAMETERS = 21


class LensKind(IntEnum):
    PINHOLE = 0
    ORTHO = 1
    OPENCV = 2
    ANGULAR = 3  # fisheye and f-theta


class OpenCvLens(NamedTuple):
    """Views into a table of lens parameters."""

    max_r2: Tensor  # [..., 1]; beyond this squared slope the polynomials fold back
    above: Tensor  # [..., 4]: 1, k1, k2, k3
    below: Tensor  # [..., 4]: 1, k4, k5, k6
    tangential: Tensor  # [..., 2]
    thin_prism: Tensor  # [..., 4]

    @classmethod
    def of(cls, table: Tensor) -> Self:
        return cls(*table[..., :15].split([1, 4, 4, 2, 4], -1))


class AngularLens(NamedTuple):
    """Views into a table of lens parameters."""

    max_angle: Tensor  # [..., 1]
    to_radius: Tensor  # [..., 10], a polynomial in the angle
    to_angle: Tensor  # [..., 6], a polynomial in the radius
    radius_is_exact: Tensor  # [..., 1], 1 or 0; the other polynomial is only a first guess
    shear: Tensor  # [..., 3]: c, d, e

    @classmethod
    def of(cls, table: Tensor) -> Self:
        return cls(*table.split([1, 10, 6, 1, 3], -1))


def opencv_table(radial: Tensor, tangential: Tensor, thin_prism: Tensor) -> Tensor:
    """From coefficients [I, 6], [I, 2] and [I, 4]."""
    lens = OpenCvLens.of(table := _blank(len(radial)))
    lens.tangential[:], lens.thin_prism[:] = tangential, thin_prism
    lens.above[:, 0] = lens.below[:, 0] = 1
    lens.above[:, 1:], lens.below[:, 1:] = radial[:, :3], radial[:, 3:]
    # The lens is trusted for as long as the image radius surely grows with the slope.
    r = np.geomspace(0.05, 1e4, 1024)
    above, below = (
        polynomial.polyval(r * r, terms.numpy().T) for terms in (lens.above, lens.below)
    )
    p = lens.tangential.norm(dim=-1, keepdim=True).numpy()
    s = lens.thin_prism.view(-1, 2, 2).norm(dim=1).numpy()
    least_radius = r * above / below - (3 * p + s[:, :1]) * r**2 - s[:, 1:] * r**4
    lens.max_r2[:, 0] = torch.from_numpy(_end_of_growth(r, least_radius) ** 2)
    return table


def fisheye_table(radial: Tensor) -> Tensor:
    """From coefficients [I, 4]."""
    lens = AngularLens.of(table := _blank(len(radial)))
    lens.to_radius[:, 1] = lens.to_angle[:, 1] = lens.radius_is_exact[:] = lens.shear[:, 0] = 1
    lens.to_radius[:, 3::2] = radial
    theta = np.linspace(0, math.pi, 2048)
    growth_ends = _end_of_growth(theta, polynomial.polyval(theta, lens.to_radius.numpy().T))
    lens.max_angle[:, 0] = torch.from_numpy(growth_ends).clamp(max=math.pi)
    return table


def ftheta_table(given: FThetaCameraDistortionParameters) -> Tensor:
    """Of one lens."""
    lens = AngularLens.of(table := _blank(1))
    for target, values in [
        (lens.to_radius[:, :6], given.angle_to_pixeldist_poly),
        (lens.to_angle, given.pixeldist_to_angle_poly),
        (lens.shear, given.linear_cde),
    ]:
        target[:] = target.new_tensor([float(value) for value in values])
    lens.max_angle[:] = min(given.max_angle, math.pi)
    lens.radius_is_exact[:] = given.reference_poly is FThetaPolynomialType.ANGLE_TO_PIXELDIST
    return table


def _blank(count: int) -> Tensor:
    return torch.zeros(count, LENS_PARAMETERS, dtype=torch.float64, device="cpu")


def _end_of_growth(x: _Array, curves: _Array) -> _Array:
    """For each curve [I, len(x)], the last x before its first peak; infinity if it has none."""
    falls = ~(np.diff(curves) > 0)
    return np.where(falls.any(-1), x[(falls.argmax(-1) - 1).clip(0)], np.inf)
