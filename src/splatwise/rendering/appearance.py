"""What the splats carry into the image: colours or features, depth, and the backgrounds."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from splatwise.backends.interface import Harmonics, Shading
from splatwise.backends.rows import Rows
from splatwise.ops import stages
from splatwise.ops.harmonics import checked_degree
from splatwise.ops.setup import Setup

MIN_COVERAGE = 1e-10  # the least alpha that an expected depth is divided by


@dataclass(frozen=True)
class Appearance:
    colors: Tensor  # [B N or I N, D], or SH coefficients [B N or I N, K, D]
    per_camera: bool
    sh_degree: int | None
    backgrounds: Tensor | None  # [I, D]
    render_mode: str
    clamped: bool = True  # whether what SH give is cut off at zero, as a colour is

    @classmethod
    def checked(
        cls,
        setup: Setup,
        colors: Tensor,
        sh_degree: int | None,
        backgrounds: Tensor | None,
        render_mode: str,
        names: tuple[str, str] = ("colors", "sh_degree"),  # for errors
    ) -> Self:
        name, degree_name = names
        checker, images, count = setup.checker, setup.images, setup.each[-1]
        each = ("D",) if sh_degree is None else ("K", "D")
        shapes = (*images[:-1], count, *each), (*images, count, *each)
        shaded = sh_degree is not None and "RGB" in render_mode
        keep = setup.backend.coefficient_types if shaded else ()
        colors = checker.colors(name, colors, *shapes, keep=keep)
        if sh_degree is not None:
            sh_degree = checked_degree(degree_name, sh_degree, name, colors)
        if backgrounds is not None:
            channels = colors.shape[-1] if "RGB" in render_mode else "D"
            behind = checker.floats("backgrounds", backgrounds, (*images, channels), (channels,))
            backgrounds = behind.expand(*images, -1).flatten(0, -2).contiguous()
        owners = colors.dim() - len(each) - 1  # the axes before the Gaussians'
        colors = colors.flatten(0, owners) if owners else colors
        return cls(colors, owners == len(images), sh_degree, backgrounds, render_mode)

    @classmethod
    def of_signals(cls, setup: Setup, signals: Tensor, sh_degree: int | None) -> Self:
        names = "extra_signals", "extra_signals_sh_degree"
        as_colors = cls.checked(setup, signals, sh_degree, None, "RGB", names)
        return replace(as_colors, clamped=False)

    def colors_of(self, setup: Setup, radii: Tensor, rows: Rows) -> Tensor:
        """[M, D], or [M, 0] in a mode that shows only depth."""
        if "RGB" not in self.render_mode:
            return self.colors.new_empty(len(rows), 0)
        if self.sh_degree is None:
            return (rows.per_camera() if self.per_camera else rows).gather(self.colors)
        means, eyes = setup.means, setup.rig.eyes(setup.backend)
        if self.per_camera:
            batches = means.view(rows.batches, rows.gaussians, 3)
            means = batches.repeat_interleave(rows.cameras, 0).flatten(0, 1)
            eyes, rows = eyes.view(-1, 1, 3), rows.per_camera()
        shading = Shading(self.sh_degree, self.clamped, radii=None if setup.packed else radii)
        values = stages.shade(setup.backend, Harmonics(means, eyes, self.colors), shading, rows)
        return values if self.clamped else values + 0.5

    def stack(
        self, before: Tensor | None, colors: Tensor, depths: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The channels to composite, in this order, and what lies behind them."""
        column = None if depths is None else depths[:, None]
        parts = [x for x in (before, colors, column) if x is not None]
        behind = self.backgrounds if "RGB" in self.render_mode else None
        if len(parts) == 1:
            return colors, behind
        if behind is not None:
            padding = (0 if before is None else before.shape[1], 0 if depths is None else 1)
            behind = torch.nn.functional.pad(behind, padding)
        return torch.cat(parts, -1), behind

    def finish(self, image: Tensor, alpha: Tensor) -> Tensor:
        """Turn accumulated depth into expected depth where the mode asks for it."""
        if "E" not in self.render_mode:
            return image
        return stages.divide_last_channel(image, alpha.clamp(min=MIN_COVERAGE))
