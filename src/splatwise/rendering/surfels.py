"""Rendering 2D Gaussians."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from splatwise.backends.interface import (
    Feature,
    Footprint,
    ProjectedSurfels,
    RasterInputs,
    RasterSettings,
)
from splatwise.backends.rows import Rows, select, spread
from splatwise.core.depth_maps import depth_to_normal
from splatwise.core.geometry import combine
from splatwise.ops import stages
from splatwise.ops.checks import one_of, side
from splatwise.ops.projection import surfel_settings
from splatwise.ops.rig import Cameras
from splatwise.ops.setup import Setup
from splatwise.rendering.appearance import Appearance
from splatwise.rendering.meta import describe

RenderMode = Literal["RGB", "D", "ED", "RGB+D", "RGB+ED"]


def rasterization_2dgs(
    means: Tensor,  # [..., N, 3]
    quats: Tensor,  # [..., N, 4]
    scales: Tensor,  # [..., N, 2], or [..., N, 3] of which the third is not used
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
    packed: bool = False,
    tile_size: int = 16,
    backgrounds: Tensor | None = None,  # [..., C, D], or [D] for every camera
    render_mode: RenderMode = "RGB",
    sparse_grad: bool = False,
    absgrad: bool = False,
    distloss: bool = False,
    depth_mode: Literal["expected", "median"] = "expected",
    depth_at: Literal["center", "intersection"] = "center",
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor, Tensor, dict[str, Any]]:
    """Draw N flat Gaussians (2DGS) from C pinhole cameras, differentiably.

    It takes gsplat 1.5.3's arguments. Those that are not listed here are as in `rasterization`.

    Args:
        quats: [..., N, 4], wxyz. A disc lies in the xy plane of its rotation.
        scales: [..., N, 2], standard deviations in the world's units. A third is not read.
        eps2d: It has no effect on discs, and another value than the default warns.
        render_mode: "RGB", "D", "ED", "RGB+D" or "RGB+ED".
        distloss: It only checks that `render_mode` has depth; the distortion is always drawn.
        depth_mode: Whether normals are taken from the depth channel, or from the median depth.
        depth_at: A splat's depth is that of its centre, or with "intersection" that of the point
            where the ray meets it, as in the paper.

    Returns:
        images: [..., C, H, W, channels].
        alphas: [..., C, H, W, 1].
        normals: [..., C, H, W, 3], blended; in the world and facing the camera.
        normals from depth: The same shape, without a first axis of size 1. It is None except in
            "RGB+D" and "RGB+ED".
        distortion: [..., C, H, W, 1], the sum over pairs of blends of both weights times their
            difference in depth.
        median depth: [..., C, H, W, 1], of the last blend before the transmittance halves.
        meta: As `rasterization`'s, with `ray_transforms` and `normals` in place of `conics`.
            Densification goes by `meta["gradient_2dgs"].grad`.

    Example:
        >>> means, quats = torch.tensor([[0.0, 0, 4]]), torch.tensor([[1.0, 0, 0, 0]])
        >>> scales, opacities, colors = torch.ones(1, 2), torch.tensor([0.9]), torch.ones(1, 3)
        >>> Ks = torch.tensor([[[60.0, 0, 32], [0, 60, 24], [0, 0, 1]]])
        >>> images, alphas, normals, _, distortion, median, meta = splatwise.rasterization_2dgs(
        ...     means, quats, scales, opacities, colors, torch.eye(4)[None], Ks, 64, 48
        ... )
        >>> median[0, 24, 32].item()
        4.0
    """
    one_of("render_mode", render_mode, get_args(RenderMode))
    one_of("depth_mode", depth_mode, ("expected", "median"))
    one_of("depth_at", depth_at, ("center", "intersection"))
    if distloss and render_mode == "RGB":
        raise ValueError("distloss needs a render_mode with depth")
    if isinstance(scales, Tensor) and scales.shape[-1:] == (2,):
        scales = torch.nn.functional.pad(scales, (0, 1), value=1)

    cameras = Cameras(viewmats, Ks, width, height)
    setup = Setup(means, quats, scales, None, cameras, packed, sparse_grad, [Feature.SURFELS])
    opacities = setup.opacities(opacities)
    appearance = Appearance.checked(setup, colors, sh_degree, backgrounds, render_mode)
    intrinsics, to_world = setup.rig.intrinsics, setup.rig.to_world().flatten(0, 1)

    results, rows = setup.project(surfel_settings(setup, near_plane, far_plane, radius_clip, eps2d))
    shown = dict(zip(ProjectedSurfels._fields, map(setup.shown, results), strict=True))
    shown["opacities"] = setup.shown(rows.gather(opacities))
    radii, means2d, depths, transforms, normals, opacities = map(setup.per_row, shown.values())
    raster = RasterSettings(
        *(
            intrinsics.width,
            intrinsics.height,
            side("tile_size", tile_size),
            depths.detach(),
            radii,
        ),
        footprint=Footprint.SURFEL,
        hit_depth=depth_at == "intersection",
        absgrad=absgrad,
        surface=True,
    )
    meta = describe(setup, shown, raster, rows)
    densify = meta["gradient_2dgs"] = torch.zeros_like(shown["means2d"], requires_grad=True)

    leave = partial(stages.leave_absgrad, shown["means2d"])
    densify = setup.per_row(densify)
    if not packed and _mostly_culled(radii):
        rows, ids = _drawn(rows, radii)
        per_row = radii, means2d, depths, transforms, normals, opacities, densify
        radii, means2d, depths, transforms, normals, opacities, densify = (
            select(x, ids) for x in per_row
        )
        raster = replace(raster, depths=depths.detach(), radii=radii)
        leave = partial(_leave_spread, leave, ids, len(per_row[0]))

    # Blending is linear, so the normals are turned once per splat and not once per pixel.
    axes = to_world[:, :3, :3].mT
    turned = [combine(axes[i].unbind(), normals[span]) for i, span in enumerate(rows.spans)]
    colors = appearance.colors_of(setup, radii, rows)
    channels, behind = appearance.stack(torch.cat([normals[:0], *turned]), colors, depths)
    inputs = RasterInputs(
        means2d, stages.with_densify(transforms, densify), opacities, channels, behind
    )
    planes = stages.composite(setup.backend, inputs, raster, rows, leave)
    blended, alpha, distortion, median = (x.view(*setup.images, *x.shape[1:]) for x in planes)

    counts = [3, colors.shape[1], 1] if render_mode == "RGB" else [3, colors.shape[1] + 1]
    normal_image, image, *_ = stages.split_channels(blended, counts)
    image = appearance.finish(image, alpha)
    from_depth = None
    if render_mode.startswith("RGB+"):
        depth = image[..., -1:] if depth_mode == "expected" else median
        poses, Ks = to_world.view(*setup.images, 4, 4), intrinsics.Ks.view(*setup.images, 3, 3)
        from_depth = depth_to_normal(depth, poses, Ks).squeeze(0)
    meta["render_distort"] = distortion
    return image, alpha, normal_image, from_depth, distortion, median, meta


def _mostly_culled(radii: Tensor) -> bool:
    """Then leaving those rows out spares more passes than it adds. A GPU would have to wait."""
    return radii.is_cpu and 2 * int(radii.count_nonzero()) < radii.numel()


def _drawn(dense: Rows, radii: Tensor) -> tuple[Rows, Tensor]:
    """The rows that are not culled, and their places among all."""
    drawn = (radii[:, 0] > 0).view(dense.images, dense.gaussians)
    rows = Rows.packed(dense.batches, dense.cameras, drawn)
    return rows, rows.image_ids * rows.gaussians + rows.gaussian_ids


def _leave_spread(leave: Callable[[Tensor], None], ids: Tensor, count: int, rows: Tensor) -> None:
    leave(spread(rows, ids, count))
