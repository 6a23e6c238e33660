"""gsplat's projections as operations of their own."""

import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from splatwise.backends.interface import Feature, Projected, Projection
from splatwise.backends.intrinsics import SigmaPoints
from splatwise.core.camera_models import (
    CameraModel,
    FThetaCameraDistortionParameters,
    RollingShutterType,
    UnscentedTransformParameters,
)
from splatwise.ops.conics import conics_of
from splatwise.ops.rig import Cameras
from splatwise.ops.setup import Setup

DEFAULT_UT = UnscentedTransformParameters()


def fully_fused_projection(
    means: Tensor,  # [..., N, 3]
    covars: Tensor | None,  # [..., N, 6] or [..., N, 3, 3]
    quats: Tensor | None,  # [..., N, 4]
    scales: Tensor | None,  # [..., N, 3]
    viewmats: Tensor,  # [..., C, 4, 4]
    Ks: Tensor,  # [..., C, 3, 3]
    width: int,
    height: int,
    eps2d: float = 0.3,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    packed: bool = False,
    sparse_grad: bool = False,
    calc_compensations: bool = False,
    camera_model: CameraModel = "pinhole",
    opacities: Tensor | None = None,  # [..., N]; they tighten the radii
    radial_coeffs: Tensor | None = None,  # [..., C, 6 or 4]
    tangential_coeffs: Tensor | None = None,  # [..., C, 2]
    thin_prism_coeffs: Tensor | None = None,  # [..., C, 4]
    ftheta_coeffs: FThetaCameraDistortionParameters | None = None,
) -> tuple[Any, ...]:
    """Project Gaussians through the linearised lens.

    Returns radii, means2d, depths, conics and compensations (None unless asked for), each
    [..., C, N, ...]. Packed, they are [M, ...] and follow the batch, camera and Gaussian ids.
    """
    lens = camera_model, radial_coeffs, tangential_coeffs, thin_prism_coeffs, ftheta_coeffs
    cameras = Cameras(viewmats, Ks, width, height, *lens)
    setup = Setup(means, quats, scales, covars, cameras, packed, sparse_grad)
    settings = Projection(
        *(setup.rig.intrinsics, near_plane, far_plane, radius_clip, eps2d),
        opacities=None if opacities is None else setup.opacities(opacities).detach(),
        antialiased=bool(calc_compensations),
    )
    *results, compensations = _results(setup, settings)
    return *results, compensations if calc_compensations else None


def fully_fused_projection_with_ut(
    means: Tensor,  # [..., N, 3]
    quats: Tensor,  # [..., N, 4]
    scales: Tensor,  # [..., N, 3]
    opacities: Tensor | None,  # [..., N]
    viewmats: Tensor,  # [..., C, 4, 4]
    Ks: Tensor,  # [..., C, 3, 3]
    width: int,
    height: int,
    eps2d: float = 0.3,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    calc_compensations: bool = False,
    camera_model: CameraModel = "pinhole",
    ut_params: UnscentedTransformParameters = DEFAULT_UT,
    radial_coeffs: Tensor | None = None,  # [..., C, 6 or 4]
    tangential_coeffs: Tensor | None = None,  # [..., C, 2]
    thin_prism_coeffs: Tensor | None = None,  # [..., C, 4]
    ftheta_coeffs: FThetaCameraDistortionParameters | None = None,
    rolling_shutter: RollingShutterType = RollingShutterType.GLOBAL,
    viewmats_rs: Tensor | None = None,  # [..., C, 4, 4], the poses at the end of the exposure
) -> tuple[Any, ...]:
    """Like `fully_fused_projection`, by sending seven points of each Gaussian through the lens."""
    lens = camera_model, radial_coeffs, tangential_coeffs, thin_prism_coeffs, ftheta_coeffs
    cameras = Cameras(viewmats, Ks, width, height, *lens, rolling_shutter, viewmats_rs)
    setup = Setup(means, quats, scales, None, cameras, needs=[Feature.UNSCENTED])
    settings = Projection(
        *(setup.rig.intrinsics, near_plane, far_plane, radius_clip, eps2d),
        opacities=None if opacities is None else setup.opacities(opacities).detach(),
        antialiased=bool(calc_compensations),
        unscented=SigmaPoints.of(ut_params),
    )
    *results, compensations = _results(setup, settings)
    return *results, compensations if calc_compensations else None


def fully_fused_projection_2dgs(
    means: Tensor,  # [..., N, 3]
    quats: Tensor,  # [..., N, 4]
    scales: Tensor,  # [..., N, 3]; the third is not used
    viewmats: Tensor,  # [..., C, 4, 4]
    Ks: Tensor,  # [..., C, 3, 3]
    width: int,
    height: int,
    eps2d: float = 0.3,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    packed: bool = False,
    sparse_grad: bool = False,
) -> tuple[Tensor, ...]:
    """Project 2D Gaussians.

    Returns radii, means2d, depths, ray_transforms and camera-space normals, each [..., C, N, ...].
    Packed, they are [M, ...] and follow the batch, camera and Gaussian ids.
    """
    cameras = Cameras(viewmats, Ks, width, height)
    setup = Setup(means, quats, scales, None, cameras, packed, sparse_grad, [Feature.SURFELS])
    return tuple(_results(setup, surfel_settings(setup, near_plane, far_plane, radius_clip, eps2d)))


def surfel_settings(
    setup: Setup, near_plane: float, far_plane: float, radius_clip: float, eps2d: float
) -> Projection:
    if eps2d != 0.3:
        warnings.warn("eps2d has no effect on 2D Gaussians, whose filter is fixed", stacklevel=3)
    return Projection(setup.rig.intrinsics, near_plane, far_plane, radius_clip, eps2d, surfels=True)


def _results(setup: Setup, settings: Projection) -> Sequence[Tensor]:
    results, rows = setup.project(settings)
    if not settings.surfels:
        splats = Projected(*results)
        results = splats._replace(factors=conics_of(splats.factors))
    ids = [rows.batch_ids, rows.camera_ids, rows.gaussian_ids] if setup.packed else []
    return [*ids, *map(setup.shown, results)]
