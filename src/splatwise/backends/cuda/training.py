"""Launches `kernels/cuda/train.h` and `adam.h`."""

import math

import torch
from torch import Tensor

from splatwise.backends.cuda.launch import WARPS, Arguments, Launcher, blocks_for, variant
from splatwise.backends.cuda.projection import culling_arguments, lens_arguments
from splatwise.backends.interface import Gradients, RasterInputs, as_gradients
from splatwise.backends.rows import Rows
from splatwise.backends.state import State, Update
from splatwise.backends.step import CAMERA_FLOATS, RenderView
from splatwise.backends.tensor_step import GradientSums, Preprocessed, empty_splats
from splatwise.core.lens_tables import LensKind


def preprocess(launch: Launcher, state: State, view: RenderView) -> Preprocessed:
    if (view.degree + 1) ** 2 - 1 > state.sh.shape[2]:
        raise ValueError("the model lacks that SH degree")
    count, settings = len(state.values), view.projection
    primitive = "PreprocessedSurfel<float>" if settings.surfels else "PreprocessedGaussian<float>"
    is_pinhole = settings.intrinsics.lens is LensKind.PINHOLE
    parameters = primitive, view.degree, is_pinhole, view.channels.normals
    arguments = _model(state) | _view(view)
    inputs, raster = empty_splats(view, count, launch.empty)
    launch(
        *("train", variant("Preprocess", *parameters), blocks_for(count)),
        **arguments,
        **culling_arguments(settings),
        **dict(zip(RasterInputs._fields[:4], inputs, strict=False)),
        radii=raster.radii,
        depths=raster.depths,
        sorts_by_distance=view.sorts_by_distance,
    )

    def pullback(
        d: Gradients, update: Update, sums: GradientSums | None
    ) -> tuple[int, Tensor | None]:
        shares = (
            launch.empty(blocks_for(count) * WARPS, CAMERA_FLOATS) if view.wants_camera else None
        )
        given = arguments | as_gradients(RasterInputs._fields[:4], d[:4])
        given |= as_gradients(("values", "sh"), sums or (None, None))
        given |= {"colors": inputs.colors, "absgrads": d[-1], "statistics": state.statistics}
        given |= {"batch": float(view.batch), "camera_shares": shares}
        kernel = variant("PreprocessBackward", *parameters, view.wants_camera)
        not_finite = _step(launch, "train", kernel, state, update, given)
        return not_finite, None if shares is None else shares.sum(0)

    return Preprocessed(inputs, raster, Rows.dense(1, 1, count, launch.device), pullback)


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
        rates=tuple(update.rates.tolist()),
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


def _view(view: RenderView) -> Arguments:
    settings, intrinsics = view.projection, view.projection.intrinsics
    camera = {"viewmat": view.viewmat, "eye": view.eye, "Ks": intrinsics.Ks}
    if intrinsics.lens_parameters is not None:
        camera["lens_parameters"] = intrinsics.lens_parameters
    return {
        **lens_arguments(intrinsics),
        **{name: tuple(x.flatten().tolist()) for name, x in camera.items()},
        "eps2d": float(settings.eps2d),
        "antialiased": settings.antialiased,
        "channels": view.channels.total,
        "has_depth": view.channels.depth,
    }
