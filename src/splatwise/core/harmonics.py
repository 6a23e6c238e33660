"""Real spherical harmonics, with the signs and the order that splat files use."""

from math import pi, sqrt

import torch
from torch import Tensor


def basis(directions: Tensor, degree: int) -> Tensor:
    """The first (degree + 1)^2 basis functions at unit directions [..., 3]."""
    x, y, z = directions.unbind(-1)
    # The real and imaginary parts of (x + iy)^m carry the azimuth.
    c2, s2 = x * x - y * y, 2 * x * y
    c3, s3 = x * c2 - y * s2, x * s2 + y * c2
    c4, s4 = x * c3 - y * s3, x * s3 + y * c3
    zz = z * z
    functions = [
        sqrt(1 / 4) * torch.ones_like(x),
        #
        -sqrt(3 / 4) * y,
        sqrt(3 / 4) * z,
        -sqrt(3 / 4) * x,
        #
        sqrt(15 / 16) * s2,
        -sqrt(15 / 4) * z * y,
        sqrt(5 / 16) * (3 * zz - 1),
        -sqrt(15 / 4) * z * x,
        sqrt(15 / 16) * c2,
        #
        -sqrt(35 / 32) * s3,
        sqrt(105 / 16) * z * s2,
        -sqrt(21 / 32) * (5 * zz - 1) * y,
        sqrt(7 / 16) * (5 * zz - 3) * z,
        -sqrt(21 / 32) * (5 * zz - 1) * x,
        sqrt(105 / 16) * z * c2,
        -sqrt(35 / 32) * c3,
        #
        sqrt(315 / 256) * s4,
        -sqrt(315 / 32) * z * s3,
        sqrt(45 / 64) * (7 * zz - 1) * s2,
        -sqrt(45 / 32) * (7 * zz - 3) * z * y,
        sqrt(9 / 256) * ((35 * zz - 30) * zz + 3),
        -sqrt(45 / 32) * (7 * zz - 3) * z * x,
        sqrt(45 / 64) * (7 * zz - 1) * c2,
        -sqrt(315 / 32) * z * c3,
        sqrt(315 / 256) * c4,
    ]
    return torch.stack(functions[: (degree + 1) ** 2], -1) / sqrt(pi)
