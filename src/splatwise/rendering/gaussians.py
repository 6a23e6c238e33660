"""Rendering 3D Gaussians."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from splatwise.backends.interface import (
    Feature,
    Footprint,
    Projected,
    Projection,
    RasterInputs,
    RasterSettings,
)
from splatwise.backends.intrinsics import LensKind, SigmaPoints
from splatwise.backends.rows import Rows
from splatwise.core.camera_models import (
    CameraModel,
    FThetaCameraDistortionParameters,
    RollingShutterType,
    UnscentedTransformParameters,
)
from splatwise.core.geometry import quat_to_rotmat
from splatwise.ops import stages
from splatwise.ops.checks import one_of, side, whole_number
from splatwise.ops.conics import Conics, with_conics
from splatwise.ops.projection import DEFAULT_UT
from splatwise.ops.rig import Cameras
from splatwise.ops.setup import Setup
from splatwise.rendering import sharding
from splatwise.rendering.appearance import Appearance
from splatwise.rendering.compiled import tracer
from splatwise.rendering.meta import Later, describe

# D is the depth of a Gaussian's mean, and d the distance along the ray to its peak.
RenderMode = Literal["RGB", "D", "ED", "RGB+D", "RGB+ED", "d", "Ed", "RGB-d", "RGB-Ed"]
_RENDER_MODES = get_args(RenderMode)


def rasterization(
    means: Tensor,  # [..., N, 3]
    quats: Tensor | None,  # [..., N, 4]
    scales: Tensor | None,  # [..., N, 3]
    opacities: Tensor,  # [..., N]
    colors: Tensor,  # [..., (C,) N, D], or [..., (C,) N, K, D] with sh_degree
    viewmats: Tensor,  # [..., C, 4, 4]
    Ks: Tensor,  # [..., C, 3, 3]
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    packed: bool = True,
    tile_size: int = 16,
    backgrounds: Tensor | None = None,  # [..., C, D], or [D] for every camera
    render_mode: RenderMode = "RGB",
    sparse_grad: bool = False,
    absgrad: bool = False,
    rasterize_mode: Literal["classic", "antialiased"] = "classic",
    channel_chunk: int = 32,
    distributed: bool = False,
    camera_model: CameraModel = "pinhole",
    segmented: bool = False,
    covars: Tensor | None = None,  # [..., N, 3, 3] or [..., N, 6], in place of quats and scales
    with_ut: bool = False,
    with_eval3d: bool = False,
    radial_coeffs: Tensor | None = None,  # [..., C, 6 or 4]
    tangential_coeffs: Tensor | None = None,  # [..., C, 2]
    thin_prism_coeffs: Tensor | None = None,  # [..., C, 4]
    ftheta_coeffs: FThetaCameraDistortionParameters | None = None,
    rolling_shutter: RollingShutterType = RollingShutterType.GLOBAL,
    viewmats_rs: Tensor | None = None,  # [..., C, 4, 4], the poses at the end of the exposure
    return_normals: bool = False,
    global_z_order: bool = True,
    ut_params: UnscentedTransformParameters | None = None,
    rays: Tensor | None = None,  # [..., C, H, W, 6]
    extra_signals: Tensor | None = None,  # like colors
    extra_signals_sh_degree: int | None = None,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Draw N 3D Gaussians from C cameras, differentiably. It takes gsplat 1.5.3's arguments.

    `...` stands for any batch axes. Gradients reach the Gaussians, the backgrounds, the poses
    and `Ks`, but not the lens coefficients. A Gaussian that is not finite is skipped. For one view
    of a `Splats`, `render` is shorter.

    Args:
        means: [..., N, 3], the centres in the world.
        quats: [..., N, 4], rotations as wxyz, of any length.
        scales: [..., N, 3], standard deviations in the world's units; not logarithms.
        opacities: [..., N], from 0 to 1; not logits.
        colors: [..., N, D], or [..., C, N, D] for each camera its own. With `sh_degree` they are
            SH coefficients, [..., (C,) N, K, D].
        viewmats: [..., C, 4, 4], world to camera. A camera looks along +z, with y down.
        Ks: [..., C, 3, 3], intrinsics in pixels. The first pixel's centre is at (0.5, 0.5).
        width: In pixels, up to 32,768.
        height: Likewise.
        near_plane: A Gaussian is culled if its centre's z is less than this.
        far_plane: Or more than this.
        radius_clip: Or if both its radii are at most this many pixels.
        eps2d: Variance added on the screen, in square pixels.
        sh_degree: The degree to evaluate, 0 to 4. K must be (sh_degree + 1)^2 or more.
        packed: Whether `meta` has a row only for each (camera, Gaussian) pair that is drawn.
        tile_size: In pixels. A Gaussian is drawn on the tiles that its box touches.
        backgrounds: [..., C, D], or [D] for every camera. Depth lies over zero.
        render_mode: "RGB" is the colours, "D" the blended z of the centres, and "ED" that divided
            by alpha. "d" and "Ed" take the distance along the ray, and need `with_eval3d`.
            "RGB+D", "RGB+ED", "RGB-d" and "RGB-Ed" put the depth after the colours.
        sparse_grad: Give the geometry COO gradients. It needs `packed`, and no batch axes.
        absgrad: Have the backward pass set `meta["means2d"].absgrad`, for AbsGS.
        rasterize_mode: "antialiased" fades a Gaussian by as much as `eps2d` widened it, as in
            Mip-Splatting.
        channel_chunk: It tunes gsplat's kernels, and changes no result.
        distributed: Each rank passes its own Gaussians and cameras, and gets those cameras'
            images of every rank's Gaussians.
        camera_model: "pinhole", "fisheye", "ftheta" or "ortho".
        segmented: As `channel_chunk`.
        covars: [..., N, 3, 3] or upper triangles [..., N, 6], in place of `quats` and `scales`.
        with_ut: Project by the unscented transform (3DGUT), in place of linearising the lens.
        with_eval3d: Take alpha from the Gaussian's peak along each pixel's ray.
        radial_coeffs: OpenCV's, [..., C, 6 or 4] for a pinhole or [..., C, 4] for a fisheye.
        tangential_coeffs: OpenCV's, [..., C, 2], for a pinhole.
        thin_prism_coeffs: OpenCV's, [..., C, 4], for a pinhole.
        ftheta_coeffs: The polynomials of an "ftheta" lens.
        rolling_shutter: The direction in which lines are read out. It needs `with_ut`.
        viewmats_rs: [..., C, 4, 4], the poses when a rolling shutter's exposure ends.
        return_normals: With `with_eval3d`, blend each Gaussian's z axis into `meta["normals"]`.
        global_z_order: False sorts by distance from the camera, in place of z.
        ut_params: The sigma points of `with_ut`.
        rays: With `with_eval3d`, each pixel's origin and direction in the world, in place of the
            lens's. The camera still says on which tiles a Gaussian is tried, and in what order.
        extra_signals: More channels, shaped like `colors`, which are blended over zero into
            `meta["render_extra_signals"]`.
        extra_signals_sh_degree: With this they are SH coefficients, and give their sum plus 0.5,
            which is not clamped.

    Returns:
        The images [..., C, H, W, channels], their alphas [..., C, H, W, 1], and `meta`: a dict
        with each splat's `radii`, `means2d`, `depths`, `conics` and `opacities`, as [M, ...] if
        packed and else [..., C, N, ...], and all else that a `Strategy` reads.

    Raises:
        ValueError: For an argument of the wrong shape or range, or one that cannot take effect.

    Example:
        >>> means = torch.tensor([[0.0, 0, 4]], requires_grad=True)
        >>> quats, scales = torch.tensor([[1.0, 0, 0, 0]]), torch.full((1, 3), 0.3)
        >>> opacities, colors = torch.tensor([0.9]), torch.tensor([[1.0, 0.5, 0]])
        >>> Ks = torch.tensor([[[60.0, 0, 32], [0, 60, 24], [0, 0, 1]]])
        >>> images, alphas, meta = splatwise.rasterization(
        ...     means, quats, scales, opacities, colors, torch.eye(4)[None], Ks, 64, 48
        ... )
        >>> images.shape, meta["means2d"].tolist()
        (torch.Size([1, 48, 64, 3]), [[32.0, 24.0]])
        >>> images.mean().backward()
    """
    if torch.compiler.is_dynamo_compiling():
        return _traced(dict(locals()))  # which fails if a closure below holds a local

    one_of("render_mode", render_mode, _RENDER_MODES)
    one_of("rasterize_mode", rasterize_mode, ("classic", "antialiased"))
    whole_number("channel_chunk", channel_chunk, 1, 2**62)
    hit_depth = render_mode.endswith("d")
    for refused, reason in [
        (hit_depth and not with_eval3d, f"render_mode={render_mode!r} needs with_eval3d=True"),
        (return_normals and not with_eval3d, "return_normals needs with_eval3d=True"),
        (rays is not None and not with_eval3d, "rays needs with_eval3d=True"),
        (
            extra_signals is None and extra_signals_sh_degree is not None,
            "extra_signals_sh_degree needs extra_signals",
        ),
        (ut_params is not None and not with_ut, "ut_params needs with_ut=True"),
        (with_eval3d and covars is not None, "with_eval3d needs quats and scales, not covars"),
        (with_eval3d and absgrad, "absgrad is a screen-space gradient, which with_eval3d lacks"),
        (distributed and absgrad, "absgrad cannot be used with distributed=True"),
    ]:
        if refused:
            raise ValueError(reason)

    lens = camera_model, radial_coeffs, tangential_coeffs, thin_prism_coeffs, ftheta_coeffs
    cameras = Cameras(viewmats, Ks, width, height, *lens, rolling_shutter, viewmats_rs)
    needs = [Feature.RAYS] * bool(with_eval3d) + [Feature.UNSCENTED] * bool(with_ut)
    setup = Setup(means, quats, scales, covars, cameras, packed, sparse_grad, needs)
    opacities = setup.opacities(opacities)
    appearance = Appearance.checked(setup, colors, sh_degree, backgrounds, render_mode)
    signals = None
    if extra_signals is not None:
        signals = Appearance.of_signals(setup, extra_signals, extra_signals_sh_degree)
    backend, own_rig, own_images = setup.backend, setup.rig, setup.images
    tile_size = side("tile_size", tile_size)
    if distributed:
        if signals and signals.per_camera:
            raise ValueError("distributed=True takes extra_signals only for all cameras alike")
        setup.rig = sharding.every_ranks_cameras(setup, appearance)

    settings = Projection(
        *(setup.rig.intrinsics, near_plane, far_plane, radius_clip, eps2d, opacities.detach()),
        antialiased=rasterize_mode == "antialiased",
        unscented=SigmaPoints.of(ut_params or DEFAULT_UT) if with_ut else None,
    )
    (*results, room), rows = setup.project(settings, partial(with_conics, shown=setup.shown))
    splats, opacities = Projected(*results), rows.gather(opacities)
    if settings.antialiased:
        opacities = opacities.where(splats.radii[:, 0] > 0, 0) * splats.compensations

    # The tensors in `meta` lie on the path to the image, so that they can keep their gradients.
    shown = dict(zip(Projected._fields[:3], map(setup.shown, splats), strict=False))
    shown["opacities"] = setup.shown(opacities)
    means2d, opacities = setup.per_row(shown["means2d"]), setup.per_row(shown["opacities"])
    radii, conics = splats.radii, Conics(splats.factors, room)
    order = splats.depths.detach() if global_z_order else _offsets(setup, rows).norm(dim=-1)
    raster = RasterSettings(
        own_rig.intrinsics.width,
        own_rig.intrinsics.height,
        tile_size,
        order,
        radii,
        absgrad=absgrad,
    )
    meta = describe(setup, shown, raster, rows)
    meta["conics"] = Later(conics.read)

    # The images in `meta` are drawn as the first channels.
    more = {"normals": _normals(setup, radii, rows)} if return_normals else {}
    if signals:
        more["render_extra_signals"] = signals.colors_of(setup, radii, rows)
    channels, behind = appearance.stack(
        torch.cat([*more.values()], 1) if more else None,
        appearance.colors_of(setup, radii, rows),
        None if render_mode == "RGB" else setup.per_row(shown["depths"]),
    )
    factors = conics.forked_factors() if distributed else splats.factors
    fork = None if distributed or with_eval3d else conics.fork()
    inputs = RasterInputs(means2d, factors, opacities, channels, behind)
    if with_eval3d:
        raster = replace(raster, footprint=Footprint.RAY, hit_depth=hit_depth)
        frames = stages.localize(backend, setup.scene, rows)
        if rays is None:
            cast = own_rig.rays(backend)
        else:
            shape = *own_images, raster.height, raster.width, 6
            cast = own_rig.given_rays(setup.checker.floats("rays", rays, shape))
        inputs = RasterInputs(means2d.detach(), frames, opacities, channels, behind, *cast)
    if distributed:
        inputs, raster, rows = sharding.send_to_owners(inputs, raster, rows)
        meta["n_cameras"] = rows.images

    leave = partial(stages.leave_absgrad, shown["means2d"])
    image, alpha = stages.composite(backend, inputs, raster, rows, leave, fork)
    if setup.batch:
        image, alpha = image.unflatten(0, own_images), alpha.unflatten(0, own_images)
    if more:
        widths = [x.shape[1] for x in more.values()]
        *others, image = stages.split_channels(image, [*widths, image.shape[-1] - sum(widths)])
        meta.update(zip(more, others, strict=True))
    return appearance.finish(image, alpha), alpha, meta


_traced = tracer(rasterization)


@torch.no_grad()
def _offsets(setup: Setup, rows: Rows) -> Tensor:
    """From each row's camera to its Gaussian, [M, 3]."""
    return rows.gather(setup.means) - setup.rig.eyes(setup.backend).flatten(0, 1)[rows.image_ids]


def _normals(setup: Setup, radii: Tensor, rows: Rows) -> Tensor:
    """Each Gaussian's own Z axis in the world, turned to face the camera, [M, 3]."""
    quats = setup.scene.quats
    assert quats is not None
    axes = quat_to_rotmat(rows.gather(quats).where(radii[:, :1] > 0, 1))[..., 2]
    sight = _offsets(setup, rows)
    if setup.rig.intrinsics.lens is LensKind.ORTHO:
        sight = setup.rig.viewmats.flatten(0, 1)[rows.image_ids, 2, :3]
    return axes.where((axes * sight).sum(-1, keepdim=True) <= 0, -axes)
