"""The same as `_torch_impl`, for 2DGS."""

from typing import Any

import torch
from torch import Tensor

from splatwise.cuda._torch_impl import _quat_scale_to_matrix as _quat_scale_to_matrix
from splatwise.ops.compositing import rasterize_to_pixels_2dgs
from splatwise.ops.contributions import accumulate_2dgs
from splatwise.ops.projection import fully_fused_projection_2dgs

__all__ = ["accumulate_2dgs"]


def _fully_fused_projection_2dgs(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    eps: float = 0,
) -> tuple[Any, ...]:
    if eps:
        raise ValueError(f"eps is {eps}; only 0 is supported")
    scene = means, quats, scales, viewmats, Ks, width, height
    return fully_fused_projection_2dgs(*scene, near_plane=near_plane, far_plane=far_plane)


def _rasterize_to_pixels_2dgs(
    means2d: Tensor,
    ray_transforms: Tensor,
    colors: Tensor,
    normals: Tensor,
    opacities: Tensor,
    image_width: int,
    image_height: int,
    tile_size: int,
    isect_offsets: Tensor,
    flatten_ids: Tensor,
    backgrounds: Tensor | None = None,
    batch_per_iter: int = 100,  # it changes no result
) -> tuple[Tensor, Tensor, Tensor]:
    splats = means2d, ray_transforms, colors, opacities, normals, torch.zeros_like(means2d)
    tiles = image_width, image_height, tile_size, isect_offsets, flatten_ids
    image, alpha, normal_image, *_ = rasterize_to_pixels_2dgs(*splats, *tiles, backgrounds)
    return image, alpha, normal_image
