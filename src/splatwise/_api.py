"""Everything that `splatwise` offers at its top level."""

from splatwise.backends import available_backends, use_backend
from splatwise.captures import Camera, Capture, View, load_capture
from splatwise.compat.alias import alias_gsplat, alias_inria
from splatwise.compression import PngCompression
from splatwise.core.camera_models import RollingShutterType
from splatwise.core.errors import FallbackWarning, InputError
from splatwise.core.splats import (
    Splats,
    Staging,
    Viewpoint,
    rgb_to_sh,
    sh_to_rgb,
    splats_from_points,
)
from splatwise.cuda._wrapper import (
    FThetaCameraDistortionParameters,
    FThetaPolynomialType,
    UnscentedTransformParameters,
    fully_fused_projection,
    fully_fused_projection_2dgs,
    fully_fused_projection_with_ut,
    isect_offset_encode,
    isect_tiles,
    proj,
    quat_scale_to_covar_preci,
    rasterize_to_indices_in_range,
    rasterize_to_indices_in_range_2dgs,
    rasterize_to_pixels,
    rasterize_to_pixels_2dgs,
    rasterize_to_pixels_eval3d,
    world_to_cam,
)
from splatwise.evaluation.metrics import psnr
from splatwise.evaluation.perceptual import lpips
from splatwise.exporter import export_splats
from splatwise.formats import load, save
from splatwise.ops.contributions import accumulate, accumulate_2dgs
from splatwise.ops.harmonics import spherical_harmonics
from splatwise.ops.losses import photometric_loss, ssim
from splatwise.optimizers import SelectiveAdam
from splatwise.rendering import (
    rasterization,
    rasterization_2dgs,
    rasterization_2dgs_inria_wrapper,
    rasterization_inria_wrapper,
)
from splatwise.rendering.planes import Render
from splatwise.rendering.render import render
from splatwise.strategy import DefaultStrategy, MCMCStrategy, Strategy
from splatwise.surfaces.mesh import Mesh
from splatwise.surfaces.saving import save_map, save_mesh
from splatwise.training.appearance.base import ImageModule
from splatwise.training.config import LearningRates, TrainConfig
from splatwise.training.densify.base import Densifier
from splatwise.training.losses.base import Loss, PhotometricLoss
from splatwise.training.model import GaussianModel
from splatwise.training.sample import Sample
from splatwise.training.schedules import Schedule
from splatwise.training.trainer import StepReport, Trainer

__all__ = [
    "Camera",
    "Capture",
    "DefaultStrategy",
    "Densifier",
    "FThetaCameraDistortionParameters",
    "FThetaPolynomialType",
    "FallbackWarning",
    "GaussianModel",
    "ImageModule",
    "InputError",
    "LearningRates",
    "Loss",
    "MCMCStrategy",
    "Mesh",
    "PhotometricLoss",
    "PngCompression",
    "Render",
    "RollingShutterType",
    "Sample",
    "Schedule",
    "SelectiveAdam",
    "Splats",
    "Staging",
    "StepReport",
    "Strategy",
    "TrainConfig",
    "Trainer",
    "UnscentedTransformParameters",
    "View",
    "Viewpoint",
    "accumulate",
    "accumulate_2dgs",
    "alias_gsplat",
    "alias_inria",
    "available_backends",
    "export_splats",
    "fully_fused_projection",
    "fully_fused_projection_2dgs",
    "fully_fused_projection_with_ut",
    "isect_offset_encode",
    "isect_tiles",
    "load",
    "load_capture",
    "lpips",
    "photometric_loss",
    "proj",
    "psnr",
    "quat_scale_to_covar_preci",
    "rasterization",
    "rasterization_2dgs",
    "rasterization_2dgs_inria_wrapper",
    "rasterization_inria_wrapper",
    "rasterize_to_indices_in_range",
    "rasterize_to_indices_in_range_2dgs",
    "rasterize_to_pixels",
    "rasterize_to_pixels_2dgs",
    "rasterize_to_pixels_eval3d",
    "render",
    "rgb_to_sh",
    "save",
    "save_map",
    "save_mesh",
    "sh_to_rgb",
    "spherical_harmonics",
    "splats_from_points",
    "ssim",
    "use_backend",
    "world_to_cam",
]
