"""The single operations, at gsplat's import path."""

from splatwise.core.camera_models import (
    FThetaCameraDistortionParameters,
    FThetaPolynomialType,
    RollingShutterType,
    UnscentedTransformParameters,
)
from splatwise.ops.compositing import (
    rasterize_to_pixels,
    rasterize_to_pixels_2dgs,
    rasterize_to_pixels_eval3d,
)
from splatwise.ops.contributions import (
    rasterize_to_indices_in_range,
    rasterize_to_indices_in_range_2dgs,
)
from splatwise.ops.covariances import persp_proj, proj, quat_scale_to_covar_preci, world_to_cam
from splatwise.ops.harmonics import spherical_harmonics
from splatwise.ops.intersections import isect_offset_encode, isect_tiles
from splatwise.ops.projection import (
    fully_fused_projection,
    fully_fused_projection_2dgs,
    fully_fused_projection_with_ut,
)
from splatwise.optimizers.selective_adam import adam

__all__ = [
    "FThetaCameraDistortionParameters",
    "FThetaPolynomialType",
    "RollingShutterType",
    "UnscentedTransformParameters",
    "adam",
    "fully_fused_projection",
    "fully_fused_projection_2dgs",
    "fully_fused_projection_with_ut",
    "isect_offset_encode",
    "isect_tiles",
    "persp_proj",
    "proj",
    "quat_scale_to_covar_preci",
    "rasterize_to_indices_in_range",
    "rasterize_to_indices_in_range_2dgs",
    "rasterize_to_pixels",
    "rasterize_to_pixels_2dgs",
    "rasterize_to_pixels_eval3d",
    "spherical_harmonics",
    "world_to_cam",
]
