"""Cameras' lenses and shutters in the form that the kernels read; see `kernels/math/lens.h`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from splatwise.core.camera_models import RollingShutterType, UnscentedTransformParameters
from splatwise.core.lens_tables import LensKind as LensKind
from splatwise.core.lenses import Lens


@dataclass(frozen=True)
class Intrinsics:
    """All of I cameras but their poses. Only `Ks` takes a gradient."""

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

    def lenses(self, spread: Callable[[Tensor], Tensor]) -> Lens:
        """In PyTorch. `spread` lays each table [I, ...] out to broadcast against the points."""
        table = None if self.lens_parameters is None else spread(self.lens_parameters)
        return Lens(self.lens, spread(self.Ks), (self.width, self.height), table)

    def row_lenses(self) -> Lens:
        """[I, H, 1]. Gradients are then summed row by row, the same at any thread count."""
        return self.lenses(lambda x: x[:, None, None].expand(-1, self.height, 1, *x.shape[1:]))

    def pixel_centres(self) -> Tensor:
        """[H, W, 2]"""
        x, y = (torch.arange(size).to(self.Ks) + 0.5 for size in (self.width, self.height))
        return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


def as_Ks(d_intrinsics: Tensor) -> Tensor:
    """Gradients of (fx, fy, cx, cy), [..., 4], as that of `Intrinsics.Ks`."""
    fx, fy, cx, cy = d_intrinsics.reshape(-1, 4).unbind(-1)
    zero = torch.zeros_like(fx)
    return torch.stack([fx, zero, cx, zero, fy, cy, zero, zero, zero], -1).view(-1, 3, 3)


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
