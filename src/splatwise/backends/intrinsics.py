"""Cameras' lenses and shutters in the form that the kernels read; see `kernels/math/lens.h`."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import torch
from torch import Tensor

from splatwise.core.camera_models import RollingShutterType, UnscentedTransformParameters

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


@dataclass(frozen=True)
class Intrinsics:
    """All of I cameras but their poses. None of it takes a gradient."""

    Ks: Tensor  # [I, 3, 3]
    width: int
    height: int
    lens: LensKind = LensKind.PINHOLE
    lens_parameters: Tensor | None = None  # [I, LENS_PARAMETERS]
    shutter: RollingShutterType = RollingShutterType.GLOBAL

    @property
    def timing(self) -> tuple[float, float, float]:
        """(a, b, c) such that the point (x, y) is read at time a x + b y + c, from 0 to 1."""
        if self.shutter is RollingShutterType.GLOBAL:
            return 0.0, 0.0, 0.0
        backwards, sideways = divmod(self.shutter.value, 2)
        rate = 1 / max((self.width if sideways else self.height) - 1, 1)
        rate, start = (-rate, 1 + rate / 2) if backwards else (rate, -rate / 2)
        return (rate, 0.0, start) if sideways else (0.0, rate, start)

    def time_at(self, pixels: Tensor) -> Tensor:
        """When the points [..., 2] are read, [..., 1]."""
        per_x, per_y, start = self.timing
        return per_x * pixels[..., :1] + per_y * pixels[..., 1:] + start

    def pixel_centres(self) -> Tensor:
        """[H, W, 2]"""
        x, y = (torch.arange(size).to(self.Ks) + 0.5 for size in (self.width, self.height))
        return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


class SigmaPoints(NamedTuple):
    """The unscented projection's settings; see `kernels/math/unscented.h`."""

    spread: float
    centre_weight: float
    margin: float
    all_inside: bool

    @classmethod
    def of(cls, given: UnscentedTransformParameters) -> Self:
        spread2 = given.alpha**2 * (3 + given.kappa)
        if not spread2 > 0:
            raise ValueError(f"ut_params is {given}; expected alpha != 0 and kappa > -3")
        centre_weight = 1 - 3 / spread2 + 1 - given.alpha**2 + given.beta
        all_inside = bool(given.require_all_sigma_points_valid)
        return cls(spread2**0.5, centre_weight, given.in_image_margin_factor, all_inside)
