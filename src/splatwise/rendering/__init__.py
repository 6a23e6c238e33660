"""Whole renders: check, project, shade, composite. It also offers all that gsplat's module does."""

from splatwise.core.camera_models import (
    FThetaCameraDistortionParameters,
    FThetaPolynomialType,
    RollingShutterType,
)
from splatwise.core.collectives import (
    all_gather_int32,
    all_gather_tensor_list,
    all_to_all_int32,
    all_to_all_tensor_list,
)
from splatwise.core.depth_maps import depth_to_normal
from splatwise.core.geometry import get_projection_matrix
from splatwise.ops.compositing import (
    rasterize_to_pixels,
    rasterize_to_pixels_2dgs,
    rasterize_to_pixels_eval3d,
)
from splatwise.ops.harmonics import spherical_harmonics
from splatwise.ops.intersections import isect_offset_encode, isect_tiles
from splatwise.ops.projection import (
    fully_fused_projection,
    fully_fused_projection_2dgs,
    fully_fused_projection_with_ut,
)
from splatwise.rendering.gaussians import rasterization
from splatwise.rendering.surfels import rasterization_2dgs
from splatwise.rendering.variants import _rasterization as _rasterization
from splatwise.rendering.variants import (
    rasterization_2dgs_inria_wrapper,
    rasterization_inria_wrapper,
)

__all__ = [
    "FThetaCameraDistortionParameters",
    "FThetaPolynomialType",
    "RollingShutterType",
    "all_gather_int32",
    "all_gather_tensor_list",
    "all_to_all_int32",
    "all_to_all_tensor_list",
    "depth_to_normal",
    "fully_fused_projection",
    "fully_fused_projection_2dgs",
    "fully_fused_projection_with_ut",
    "get_projection_matrix",
    "isect_offset_encode",
    "isect_tiles",
    "rasterization",
    "rasterization_2dgs",
    "rasterization_2dgs_inria_wrapper",
    "rasterization_inria_wrapper",
    "rasterize_to_pixels",
    "rasterize_to_pixels_2dgs",
    "rasterize_to_pixels_eval3d",
    "spherical_harmonics",
]
