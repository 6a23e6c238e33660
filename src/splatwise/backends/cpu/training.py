"""Launches `kernels/cpu/train.cpp`."""

import torch
from torch import Tensor

from splatwise.backends.cpu.launch import Kernels, row_arguments
from splatwise.backends.interface import (
    Gradients,
    RasterInputs,
    RasterSettings,
    RenderView,
    as_gradients,
)
from splatwise.backends.rows import Rows
from splatwise.backends.state import State, Update
from splatwise.core.buffers import empty


def preprocess(
    kernels: Kernels, state: State, view: RenderView
) -> tuple[RasterInputs, RasterSettings, Rows]:
    arguments, count = _arguments(state, view), len(state.values)
    drawn = empty(1, count, dtype=torch.bool)
    kernels(
        "preprocess",
        **arguments,
        **row_arguments(Rows.dense(1, 1, count, drawn.device)),
        drawn=drawn,
    )

    rows = Rows.packed(1, 1, drawn)
    M, intrinsics = len(rows), view.projection.intrinsics
    inputs = RasterInputs(empty(M, 2), empty(M, 3), empty(M), empty(M, 3))
    radii, depths = empty(M, 2, dtype=torch.int32), empty(M)
    arguments |= row_arguments(rows) | inputs._asdict()
    kernels("preprocess", **arguments, radii=radii, depths=depths)
    return (
        inputs,
        RasterSettings(
            intrinsics.width, intrinsics.height, 16, depths, radii, absgrad=view.absgrad
        ),
        rows,
    )


def backward_and_step(
    kernels: Kernels,
    state: State,
    view: RenderView,
    rows: Rows,
    colors: Tensor,
    d: Gradients,
    update: Update,
) -> int:
    arguments = _arguments(state, view) | row_arguments(rows) | vars(update)
    gradients = as_gradients(RasterInputs._fields, d[:-1])
    return int(
        kernels("backward_and_step", **arguments, **gradients, colors=colors, absgrads=d[-1])
    )


def adam(kernels: Kernels, state: State, d_values: Tensor, d_sh: Tensor, update: Update) -> int:
    return int(kernels("adam", **_model(state), **vars(update), d_values=d_values, d_sh=d_sh))


def _model(state: State) -> dict[str, object]:
    return state._asdict() | {"size": len(state.values), "sh_width": state.sh.shape[2]}


def _arguments(state: State, view: RenderView) -> dict[str, object]:
    return _model(state) | vars(view) | vars(view.projection) | vars(view.projection.intrinsics)
