"""Launches `kernels/cpu/project_*.cpp` and `localize.cpp`."""

import torch
from torch import Tensor

from splatwise.backends.cpu.launch import Kernels, gradient_buffers, row_arguments
from splatwise.backends.interface import (
    Gradients,
    Projected,
    ProjectedSurfels,
    Projection,
    Scene,
    Stage,
    as_gradients,
)
from splatwise.backends.intrinsics import Intrinsics
from splatwise.backends.rows import Rows
from splatwise.core.buffers import empty


def cull(kernels: Kernels, scene: Scene, settings: Projection) -> Rows:
    rows = scene.dense_rows()
    kernel, arguments = _launch(scene, settings, rows)
    drawn = empty(rows.images, rows.gaussians, dtype=torch.bool)
    kernels(kernel, **arguments, drawn=drawn)
    return Rows.packed(rows.batches, rows.cameras, drawn)


def project(kernels: Kernels, scene: Scene, settings: Projection, rows: Rows) -> Stage:
    kernel, arguments = _launch(scene, settings, rows)
    M = len(rows)
    placed = empty(M, 2, dtype=torch.int32), empty(M, 2), empty(M)
    results = (
        ProjectedSurfels(*placed, empty(M, 3, 3), empty(M, 3))
        if settings.surfels
        else Projected(*placed, empty(M, 3), empty(M))
    )
    kernels(kernel, **arguments, **results._asdict())

    def pullback(*gradients: Tensor | None) -> Gradients:
        d_inputs = gradient_buffers([*scene, settings.intrinsics.Ks])
        given = as_gradients((*results._fields, *Scene._fields, "Ks"), [*gradients, *d_inputs])
        kernels(f"{kernel}_backward", **arguments, radii=results.radii, **given)
        return d_inputs

    return results, pullback


def localize(kernels: Kernels, scene: Scene, rows: Rows) -> Stage:
    arguments = scene._asdict() | row_arguments(rows)
    frames = empty(len(rows), 12)
    kernels("localize", **arguments, frames=frames)

    def pullback(d_frames: Tensor) -> Gradients:
        d_scene = gradient_buffers(scene)
        given = as_gradients(Scene._fields, d_scene)
        kernels("localize_backward", **arguments, d_frames=d_frames, **given)
        return d_scene

    return [frames], pullback


def cast_rays(kernels: Kernels, intrinsics: Intrinsics) -> Tensor:
    directions = empty(len(intrinsics.Ks), intrinsics.height, intrinsics.width, 3)
    kernels("cast_rays", **vars(intrinsics), images=len(directions), directions=directions)
    return directions


def _launch(scene: Scene, settings: Projection, rows: Rows) -> tuple[str, dict[str, object]]:
    arguments = scene._asdict() | vars(settings) | vars(settings.intrinsics) | row_arguments(rows)
    if settings.unscented:
        timing = dict(zip(("time_x", "time_y", "time_0"), settings.intrinsics.timing, strict=True))
        return "project_unscented", arguments | settings.unscented._asdict() | timing
    return "project_surfels" if settings.surfels else "project_linearized", arguments
