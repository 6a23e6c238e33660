"""Launches `kernels/cpu/train.cpp`."""

import torch
from torch import Tensor

from splatwise.backends.cpu.launch import Kernels, row_arguments
from splatwise.backends.interface import Gradients, RasterInputs, as_gradients
from splatwise.backends.rows import Rows
from splatwise.backends.state import State, Update
from splatwise.backends.step import CAMERA_FLOATS, RenderView
from splatwise.backends.tensor_step import GradientSums, Preprocessed, empty_splats
from splatwise.core.buffers import empty


def preprocess(kernels: Kernels, state: State, view: RenderView) -> Preprocessed:
    """The first pass only culls, so that all that follows works on packed rows."""
    kernel = "surfel_preprocess" if view.projection.surfels else "gaussian_preprocess"
    arguments, count = _model(state) | _view(view), len(state.values)
    drawn = empty(1, count, dtype=torch.bool)
    kernels(
        kernel, **arguments, **row_arguments(Rows.dense(1, 1, count, drawn.device)), drawn=drawn
    )

    rows = Rows.packed(1, 1, drawn)
    inputs, raster = empty_splats(view, len(rows), empty)
    arguments |= row_arguments(rows)
    kernels(kernel, **arguments, **inputs._asdict(), radii=raster.radii, depths=raster.depths)

    def pullback(
        d: Gradients, update: Update, sums: GradientSums | None
    ) -> tuple[int, Tensor | None]:
        d_camera = empty(CAMERA_FLOATS) if view.wants_camera else None
        given = as_gradients(RasterInputs._fields, d[:-1]) | vars(update)
        given |= as_gradients(("values", "sh"), sums or (None, None))
        given |= {"colors": inputs.colors, "absgrads": d[-1], "d_camera": d_camera}
        return int(kernels(f"{kernel}_backward", **arguments, **given)), d_camera

    return Preprocessed(inputs, raster, rows, pullback)


def adam(kernels: Kernels, state: State, d_values: Tensor, d_sh: Tensor, update: Update) -> int:
    return int(kernels("adam", **_model(state), **vars(update), d_values=d_values, d_sh=d_sh))


def _model(state: State) -> dict[str, object]:
    return state._asdict() | {"size": len(state.values), "sh_width": state.sh.shape[2]}


def _view(view: RenderView) -> dict[str, object]:
    settings = view.projection
    own = "viewmat", "eye", "degree", "sorts_by_distance", "batch"
    culling = "near_plane", "far_plane", "radius_clip", "eps2d", "antialiased"
    return {
        **{name: getattr(view, name) for name in own},
        **{name: getattr(settings, name) for name in culling},
        **vars(settings.intrinsics),
        "channels": view.channels.total,
        "has_normals": view.channels.normals,
        "has_depth": view.channels.depth,
    }
