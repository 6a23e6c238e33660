"""Launches `kernels/cuda/project_*.h` and `localize.h`."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends.cuda.launch import (
    Arguments,
    Launcher,
    blocks_for,
    gaussian_blocks,
    row_arguments,
    variant,
)
from splatwise.backends.interface import (
    Gradients,
    Projected,
    ProjectedSurfels,
    Projection,
    Scene,
    Stage,
    as_gradients,
)
from splatwise.backends.intrinsics import Intrinsics, LensKind, as_Ks
from splatwise.backends.rows import Rows


def cull(launch: Launcher, scene: Scene, settings: Projection) -> Rows:
    """The wait for the rows brings a bound on their pairs too, which spares the compositor one."""
    rows = scene.dense_rows()
    tiles = launch.empty(len(rows), dtype=torch.int32)  # under each box, or 0 if it is culled
    fields = (ProjectedSurfels if settings.surfels else Projected)._fields
    _forward(launch, scene, settings, rows, dict.fromkeys(fields), tiles)
    # These are copied ahead of the wait in `nonzero`, so they are here by its end.
    most_pairs, ends = launch.fetch(tiles.sum()), None
    if rows.images != 1:
        ends = launch.fetch(tiles.view(rows.images, rows.gaussians).count_nonzero(1).cumsum(0))
    ids = tiles.nonzero().view(-1)
    starts, ids = ((0, *ends().tolist()), ids % rows.gaussians) if ends else ((0, len(ids)), ids)
    return Rows(
        rows.batches, rows.cameras, rows.gaussians, starts, ids, rows.device, int(most_pairs())
    )


def project(launch: Launcher, scene: Scene, settings: Projection, rows: Rows) -> Stage:
    M, empty = len(rows), launch.empty
    placed = empty(M, 2, dtype=torch.int32), empty(M, 2), empty(M)
    results = (
        ProjectedSurfels(*placed, empty(M, 3, 3), empty(M, 3))
        if settings.surfels
        else Projected(*placed, empty(M, 3), empty(M))
    )
    _forward(launch, scene, settings, rows, results._asdict(), None)

    def pullback(*gradients: Tensor | None) -> Gradients:
        of_intrinsics = settings.intrinsics.Ks.requires_grad
        header, methods, arguments = _method(settings)
        name = "ProjectSurfelsBackward" if settings.surfels else "ProjectBackward"
        kernel = variant(name, *methods, of_intrinsics)
        arguments |= as_gradients(results._fields[1:], gradients[1:]) | {"radii": results.radii}
        return _backward(launch, header, kernel, scene, rows, arguments, of_intrinsics)

    return results, pullback


def localize(launch: Launcher, scene: Scene, rows: Rows) -> Stage:
    frames = launch.empty(len(rows), 12)
    arguments = scene._asdict() | row_arguments(rows)
    launch("localize", "Localize", blocks_for(len(rows)), **arguments, frames=frames)

    def pullback(d_frames: Tensor | None) -> Gradients:
        given: Arguments = {"d_frames": d_frames}
        return _backward(launch, "localize", "LocalizeBackward", scene, rows, given, False)[:-1]

    return [frames], pullback


def cast_rays(launch: Launcher, intrinsics: Intrinsics) -> Tensor:
    directions = launch.empty(len(intrinsics.Ks), intrinsics.height, intrinsics.width, 3)
    pixels = directions.numel() // 3
    arguments = lens_arguments(intrinsics) | {"pixels": pixels, "directions": directions}
    launch("localize", "CastRays", blocks_for(pixels), **arguments)
    return directions


def lens_arguments(intrinsics: Intrinsics) -> Arguments:
    names = "lens", "width", "height", "Ks", "lens_parameters"
    return {name: getattr(intrinsics, name) for name in names}


def culling_arguments(settings: Projection) -> Arguments:
    names = "near_plane", "far_plane", "radius_clip"
    return {name: float(getattr(settings, name)) for name in names}


def _method(settings: Projection) -> tuple[str, list[str], Arguments]:
    """The header, the kernels' template parameters, and the arguments that both directions take."""
    arguments = lens_arguments(settings.intrinsics)
    if settings.surfels:
        return "project_surfels", [], arguments
    arguments["eps2d"] = float(settings.eps2d)
    method = variant("Linearizing", settings.intrinsics.lens is LensKind.PINHOLE)
    if settings.unscented:
        method = "Sampling"
        arguments |= settings.unscented._asdict()
        arguments |= zip(("time_x", "time_y", "time_0"), settings.intrinsics.timing, strict=True)
    return "project_gaussians", [method], arguments


def _forward(
    launch: Launcher,
    scene: Scene,
    settings: Projection,
    rows: Rows,
    results: Arguments,
    tiles: Tensor | None,
) -> None:
    header, methods, arguments = _method(settings)
    kernel = "ProjectSurfels" if settings.surfels else variant("Project", *methods)
    arguments |= scene._asdict() | row_arguments(rows) | culling_arguments(settings)
    if not settings.surfels:
        arguments |= {"opacities": settings.opacities, "antialiased": settings.antialiased}
    launch(header, kernel, blocks_for(len(rows)), **arguments, **results, tiles=tiles)


def _backward(
    launch: Launcher,
    header: str,
    kernel: str,
    scene: Scene,
    rows: Rows,
    arguments: Arguments,
    of_intrinsics: bool,
) -> Gradients:
    """The gradients of the scene, and then of `Ks`."""
    d_gaussians = launch.gradient_buffers(scene[:4])
    cameras_move = any(x is not None and x.requires_grad for x in scene[4:])
    shares = (
        launch.camera_shares(rows, 18 + 4 * of_intrinsics)
        if cameras_move or of_intrinsics
        else None
    )
    arguments |= scene._asdict() | row_arguments(rows)
    arguments |= as_gradients(Scene._fields[:4], d_gaussians)
    launch(header, kernel, gaussian_blocks(rows), **arguments, camera_shares=shares)
    if shares is None:
        return *d_gaussians, None, None, None
    rotations, translations, motions, intrinsics = shares.sum(2).tensor_split([9, 12, 18], -1)
    d_poses = torch.cat([rotations.unflatten(-1, (3, 3)), translations[..., None]], -1)
    d_motions = None if scene.motions is None else motions
    d_Ks = as_Ks(intrinsics) if of_intrinsics else None
    return *d_gaussians, pad(d_poses, (0, 0, 0, 1)), d_motions, d_Ks
