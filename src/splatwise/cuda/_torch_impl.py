"""gsplat's PyTorch twins of its kernels, which public code imports. Most are aliases of ours."""

from functools import partial
from math import isqrt

import torch
from torch import Tensor

from splatwise.core.camera_models import CameraModel
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.harmonics import basis
from splatwise.core.rules import MAX_SH_DEGREE, MAX_SIGMAS
from splatwise.ops.checks import one_of
from splatwise.ops.compositing import rasterize_to_pixels
from splatwise.ops.contributions import accumulate
from splatwise.ops.covariances import persp_proj, proj, quat_scale_to_covar_preci, world_to_cam
from splatwise.ops.harmonics import spherical_harmonics
from splatwise.ops.intersections import isect_offset_encode, isect_tiles

__all__ = ["accumulate"]

_quat_scale_to_covar_preci = quat_scale_to_covar_preci
_world_to_cam = world_to_cam
_persp_proj = persp_proj
_fisheye_proj = partial(proj, camera_model="fisheye")
_ortho_proj = partial(proj, camera_model="ortho")
_isect_tiles = isect_tiles
_spherical_harmonics = spherical_harmonics


def _quat_to_rotmat(quats: Tensor) -> Tensor:
    return quat_to_rotmat(quats)


def _quat_scale_to_matrix(quats: Tensor, scales: Tensor) -> Tensor:
    """[..., 3, 3], whose columns are the Gaussian's axes at one standard deviation."""
    return quat_to_rotmat(quats) * scales[..., None, :]


def _eval_sh_bases_fast(basis_dim: int, dirs: Tensor) -> Tensor:
    """[..., basis_dim]: the harmonics at unit directions [..., 3]."""
    one_of("basis_dim", basis_dim, [(degree + 1) ** 2 for degree in range(MAX_SH_DEGREE + 1)])
    return basis(dirs, isqrt(basis_dim) - 1)


def _isect_offset_encode(isect_ids: Tensor, I: int, tile_width: int, tile_height: int) -> Tensor:  # noqa: E741
    return isect_offset_encode(isect_ids, I, tile_width, tile_height)


def _fully_fused_projection(
    means: Tensor,  # [..., N, 3]
    covars: Tensor,  # [..., N, 3, 3]
    viewmats: Tensor,  # [..., C, 4, 4]
    Ks: Tensor,  # [..., C, 3, 3]
    width: int,
    height: int,
    eps2d: float = 0.3,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    calc_compensations: bool = False,
    camera_model: CameraModel = "pinhole",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
    """As `fully_fused_projection`, but what is culled keeps its values, with radii of zero."""
    points, covars = world_to_cam(means, covars, viewmats)
    centres, flat = proj(points, covars, Ks, width, height, camera_model)
    xx, xy, yx, yy = flat.flatten(-2).unbind(-1)
    sharp, xx, yy = xx * yy - xy * yx, xx + eps2d, yy + eps2d
    blurred = (xx * yy - xy * yx).clamp(min=1e-10)
    conics = torch.stack([yy, -(xy + yx) / 2, xx], -1) / blurred[..., None]
    radii, depths = (MAX_SIGMAS * torch.stack([xx, yy], -1).sqrt()).ceil(), points[..., 2]
    on_screen = (centres + radii > 0) & (centres - radii < centres.new_tensor([width, height]))
    kept = on_screen.all(-1) & (near_plane < depths) & (depths < far_plane)
    compensations = (sharp / blurred).clamp(min=0).sqrt() if calc_compensations else None
    return radii.where(kept[..., None], 0).int(), centres, depths, conics, compensations


def _rasterize_to_pixels(
    means2d: Tensor,
    conics: Tensor,
    colors: Tensor,
    opacities: Tensor,
    image_width: int,
    image_height: int,
    tile_size: int,
    isect_offsets: Tensor,
    flatten_ids: Tensor,
    backgrounds: Tensor | None = None,
    batch_per_iter: int = 100,  # it changes no result
) -> tuple[Tensor, Tensor]:
    tiles = image_width, image_height, tile_size, isect_offsets, flatten_ids
    return rasterize_to_pixels(means2d, conics, colors, opacities, *tiles, backgrounds)
