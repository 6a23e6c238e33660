"""Launches `kernels/cuda/train.h` and `adam.h`."""

import math

import torch
from torch import Tensor

from splatwise.backends.cuda.launch import Arguments, Launcher, blocks_for, variant
from splatwise.backends.cuda.projection import culling_arguments, lens_arguments
from splatwise.backends.interface import (
    Gradients,
    RasterInputs,
    RasterSettings,
    RenderView,
    as_gradients,
)
from splatwise.backends.rows import Rows
from splatwise.backends.state import State, Update


def preprocess(
    launch: Launcher, state: State, view: RenderView
) -> tuple[RasterInputs, RasterSettings, Rows]:
    N, intrinsics, empty = len(state.values), view.projection.intrinsics, launch.empty
    inputs = RasterInputs(empty(N, 2), empty(N, 3), empty(N), empty(N, 3))
    radii, depths = empty(N, 2, dtype=torch.int32), empty(N)
    arguments = _view_arguments(launch, state, view) | culling_arguments(view.projection)
    arguments |= zip(RasterInputs._fields[:4], inputs, strict=False)
    kernel = variant("Preprocess", view.degree)
    launch("train", kernel, blocks_for(N), **arguments, radii=radii, depths=depths)
    raster = RasterSettings(
        intrinsics.width, intrinsics.height, 16, depths, radii, absgrad=view.absgrad
    )
    return inputs, raster, Rows.dense(1, 1, N, launch.device)


def backward_and_step(
    launch: Launcher, state: State, view: RenderView, colors: Tensor, d: Gradients, update: Update
) -> int:
    arguments = _view_arguments(launch, state, view) | as_gradients(RasterInputs._fields[:4], d[:4])
    arguments |= {"colors": colors, "absgrads": d[-1], "statistics": state.statistics}
    return _step(launch, "train", variant("BackwardAndStep", view.degree), state, update, arguments)


def adam(launch: Launcher, state: State, d_values: Tensor, d_sh: Tensor, update: Update) -> int:
    arguments = _model(state) | {"d_values": d_values, "d_sh": d_sh}
    return _step(launch, "adam", "StepByGradients", state, update, arguments)


def _step(
    launch: Launcher, header: str, kernel: str, state: State, update: Update, arguments: Arguments
) -> int:
    root = math.sqrt(1 - update.beta2**update.count)
    not_finite = launch.zeros(1, dtype=torch.int32)
    launch(
        *(header, kernel, blocks_for(len(state.values))),
        **arguments,
        moments=state.moments,
        sh_moments=state.sh_moments,
        stepped=state.stepped,
        update=update.count,
        skipped=update.skipped,
        rates=launch.upload(update.rates),
        sh_rate=float(update.sh_rate),
        boost=root / (1 - update.beta1**update.count),
        eps=update.eps * root,
        gain1=1.0 - update.beta1,
        gain2=1.0 - update.beta2,
        log2_beta1=math.log2(update.beta1) if update.beta1 else -math.inf,
        log2_beta2=math.log2(update.beta2) if update.beta2 else -math.inf,
        opacity_cost=float(update.opacity_cost),
        scale_cost=float(update.scale_cost),
        not_finite=not_finite,
    )
    return int(not_finite)


def _model(state: State) -> Arguments:
    sizes = {"count": len(state.values), "sh_width": state.sh.shape[2]}
    return sizes | {"values": state.values, "sh": state.sh}


def _view_arguments(launch: Launcher, state: State, view: RenderView) -> Arguments:
    if (view.degree + 1) ** 2 - 1 > state.sh.shape[2]:
        raise ValueError("the model lacks that SH degree")
    settings = view.projection
    camera = {"viewmat": view.viewmat, "eye": view.eye, "Ks": settings.intrinsics.Ks}
    return (
        _model(state)
        | lens_arguments(settings.intrinsics)
        | {name: launch.upload(x) for name, x in camera.items()}
        | {"eps2d": float(settings.eps2d), "antialiased": settings.antialiased}
    )
