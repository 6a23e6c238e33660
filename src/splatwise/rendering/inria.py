"""The interface of Inria's `diff_gaussian_rasterization`, over our kernels and by gsplat's rules.

Its matrices are transposed: they act on row vectors.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from splatwise.backends.interface import (
    Harmonics,
    Projection,
    RasterInputs,
    RasterSettings,
    Shading,
)
from splatwise.backends.rows import Rows
from splatwise.core.camera import FAR_PLANE
from splatwise.ops import stages
from splatwise.ops.harmonics import checked_degree
from splatwise.ops.rig import Cameras
from splatwise.ops.setup import Setup

NEAR_PLANE = 0.2

_BLUR, _TILE_SIZE = 0.3, 16
_LEAST_COMPENSATION = 0.005


class GaussianRasterizationSettings(NamedTuple):
    image_height: int
    image_width: int
    tanfovx: float
    tanfovy: float
    bg: Tensor  # [3]
    scale_modifier: float
    viewmatrix: Tensor  # [4, 4], world to camera
    projmatrix: Tensor  # [4, 4], world to clip space
    sh_degree: int
    campos: Tensor  # [3]
    prefiltered: bool
    debug: bool
    antialiasing: bool | None = None  # code that passes it expects the inverse depth as well


class GaussianRasterizer(torch.nn.Module):
    def __init__(self, raster_settings: GaussianRasterizationSettings) -> None:
        super().__init__()
        self.raster_settings = raster_settings

    @torch.no_grad()
    def markVisible(self, positions: Tensor) -> Tensor:
        """[N] bool: which of `positions` [N, 3] lie past the near plane."""
        viewmatrix = self.raster_settings.viewmatrix.to(positions)
        return positions @ viewmatrix[:3, 2] + viewmatrix[3, 2] > NEAR_PLANE

    def forward(
        self,
        means3D: Tensor,  # [N, 3]
        means2D: Tensor,  # [N, 3]; it only receives the gradient of a shift, per half image
        opacities: Tensor,  # [N, 1]
        shs: Tensor | None = None,  # [N, K, 3]
        colors_precomp: Tensor | None = None,  # [N, D]
        scales: Tensor | None = None,  # [N, 3]
        rotations: Tensor | None = None,  # [N, 4] wxyz
        cov3D_precomp: Tensor | None = None,  # [N, 6], the upper triangle
        dc: Tensor | None = None,  # [N, 1, 3], if `shs` starts from the second coefficient
    ) -> tuple[Tensor, ...]:
        """The image [D, H, W], radii [N] and, given `antialiasing`, inverse depth [1, H, W]."""
        if (shs is None) == (colors_precomp is None):
            raise ValueError("give either shs or colors_precomp")
        if (scales is None) != (rotations is None) or (scales is None) == (cov3D_precomp is None):
            raise ValueError("give either scales and rotations, or cov3D_precomp")
        given = self.raster_settings
        scales = None if scales is None else scales * given.scale_modifier
        setup = Setup(means3D, rotations, scales, cov3D_precomp, _cameras(given, means3D), True)
        intrinsics = setup.rig.intrinsics
        projection = Projection(
            intrinsics, NEAR_PLANE, FAR_PLANE, 0.0, _BLUR, antialiased=bool(given.antialiasing)
        )
        (radii, centres, depths, factors, compensations), rows = setup.project(projection)

        if means2D is not None and means2D.requires_grad:
            screen = setup.checker.floats("means2D", means2D, (len(means3D), "D"))[:, :2]
            shifts = rows.gather(screen - screen.detach())
            centres = (
                centres + shifts * centres.new_tensor([intrinsics.width, intrinsics.height]) / 2
            )
        opacities = rows.gather(setup.opacities(opacities.flatten()))
        if given.antialiasing:
            opacities = opacities * compensations.clamp(min=_LEAST_COMPENSATION)
        if shs is not None:
            colors = self._shaded(setup, shs if dc is None else torch.cat([dc, shs], 1), rows)
        else:
            shape = len(means3D), "D"
            colors = rows.gather(setup.checker.colors("colors_precomp", colors_precomp, shape))
        behind = setup.checker.floats("bg", given.bg.to(colors.device), (colors.shape[1],))
        if has_depth := given.antialiasing is not None:
            colors = torch.cat([colors, 1 / depths[:, None]], 1)
            behind = torch.nn.functional.pad(behind, (0, 1))

        raster = RasterSettings(
            intrinsics.width, intrinsics.height, _TILE_SIZE, depths.detach(), radii
        )
        inputs = RasterInputs(centres, factors, opacities, colors, behind[None])
        image = stages.composite(setup.backend, inputs, raster, rows)[0][0].permute(2, 0, 1)
        reach = radii.new_zeros(len(means3D)).index_copy_(0, rows.gaussian_ids, _radii(factors))
        if has_depth:
            return image[:-1].contiguous(), reach, image[-1:].contiguous()
        return image.contiguous(), reach

    def _shaded(self, setup: Setup, shs: Tensor, rows: Rows) -> Tensor:
        given, checker = self.raster_settings, setup.checker
        shs = checker.floats("shs", shs, (setup.each[-1], "K", 3))
        eye = checker.floats("campos", given.campos.to(checker.device).flatten(), (3,))
        shading = Shading(checked_degree("sh_degree", given.sh_degree, "shs", shs), as_color=True)
        harmonics = Harmonics(setup.means, eye[None, None], shs)
        return stages.shade(setup.backend, harmonics, shading, rows)


def _cameras(given: GaussianRasterizationSettings, like: Tensor) -> Cameras:
    """The intrinsics come from the projection matrix, which alone can say they are off centre."""
    width, height = given.image_width, given.image_height
    view, full = (
        x.to(like.device).double().view(4, 4) for x in (given.viewmatrix, given.projmatrix)
    )
    x, y, _, w = torch.linalg.solve(view.detach(), full.detach()).T[:, :3]
    # Clip space spans -1 to 1 between the image's outer edges.
    K = torch.stack([(x + w) * width / 2, (y + w) * height / 2, w]) / w[2]
    return Cameras(view.T[None], K[None], width, height)


@torch.no_grad()
def _radii(factors: Tensor) -> Tensor:
    """Three standard deviations along the longer axis, in whole pixels."""
    per_x, shear, per_y = factors.double().unbind(1)
    middle = (1 / per_x + (shear * shear + 1) / per_y) / 2
    largest = middle + (middle * middle - 1 / (per_x * per_y)).clamp(min=0.1).sqrt()
    return (3 * largest.sqrt()).ceil().clamp(max=2**30).int()
