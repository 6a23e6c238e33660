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


class Preprocess:
    """The two ends of a step. Neither waits for the device."""

    def __init__(self, launch: Launcher, state: State, view: RenderView) -> None:
        if (view.degree + 1) ** 2 - 1 > state.sh.shape[2]:
            raise ValueError("the model lacks that SH degree")
        self._launch, self._state, self._view = launch, state, view
        count, settings = len(state.values), view.projection
        primitive = "PreprocessedSurfel" if settings.surfels else "PreprocessedGaussian"
        is_pinhole = settings.intrinsics.lens is LensKind.PINHOLE
        self._parameters = f"{primitive}<float>", view.degree, is_pinhole, view.channels.normals
        self._arguments = {
            **_model(state),
            **lens_arguments(settings.intrinsics),
            **camera_arguments(view),
            "eps2d": float(settings.eps2d),
            "antialiased": settings.antialiased,
            "channels": view.channels.total,
            "has_depth": view.channels.depth,
        }
        self.inputs, self.raster = empty_splats(view, count, launch.empty)
        self.rows = Rows.dense(1, 1, count, launch.device)
        launch(
            *("train", variant("Preprocess", *self._parameters), blocks_for(count)),
            **self._arguments,
            **culling_arguments(settings),
            **dict(zip(RasterInputs._fields[:4], self.inputs, strict=False)),
            radii=self.raster.radii,
            depths=self.raster.depths,
            sorts_by_distance=view.sorts_by_distance,
        )

    def backward(
        self,
        d: Gradients,
        update: Update,
        not_finite: Tensor,
        sums: GradientSums | None = None,
        stalled: Tensor | None = None,
    ) -> Tensor | None:
        """Returns the camera's gradient, if the view wants it."""
        launch, view, blocks = self._launch, self._view, blocks_for(len(self.rows))
        shares = launch.empty(blocks * WARPS, CAMERA_FLOATS) if view.wants_camera else None
        launch(
            *("train", variant("PreprocessBackward", *self._parameters, view.wants_camera), blocks),
            **self._arguments,
            **_moments(self._state),
            **update_arguments(update),
            **as_gradients(RasterInputs._fields[:4], d[:4]),
            **as_gradients(("values", "sh"), sums or (None, None)),
            colors=self.inputs.colors,
            absgrads=d[-1],
            statistics=self._state.statistics,
            batch=float(view.batch),
            camera_shares=shares,
            not_finite=not_finite,
            stalled=stalled,
        )
        return None if shares is None else shares.sum(0)


def preprocess(launch: Launcher, state: State, view: RenderView) -> Preprocessed:
    splats = Preprocess(launch, state, view)

    def pullback(
        d: Gradients, update: Update, sums: GradientSums | None
    ) -> tuple[int, Tensor | None]:
        not_finite = launch.zeros(1, dtype=torch.int32)
        d_camera = splats.backward(d, update, not_finite, sums)
        return int(not_finite), d_camera

    return Preprocessed(splats.inputs, splats.raster, splats.rows, pullback)


def adam(launch: Launcher, state: State, d_values: Tensor, d_sh: Tensor, update: Update) -> int:
    not_finite = launch.zeros(1, dtype=torch.int32)
    given = _model(state) | _moments(state) | update_arguments(update)
    given |= {"d_values": d_values, "d_sh": d_sh, "not_finite": not_finite}
    launch("adam", "StepByGradients", blocks_for(len(state.values)), **given)
    return int(not_finite)


def camera_arguments(view: RenderView) -> Arguments:
    intrinsics = view.projection.intrinsics
    table = intrinsics.lens_parameters
    return {
        "viewmat": _numbers(view.viewmat),
        "eye": _numbers(view.eye),
        "Ks": _numbers(intrinsics.Ks),
        "lens_parameters": None if table is None else _numbers(table),
    }


def update_arguments(update: Update) -> Arguments:
    root = math.sqrt(1 - update.beta2**update.count)
    return {
        "update": update.count,
        "skipped": update.skipped,
        "rates": _numbers(update.rates),
        "sh_rate": float(update.sh_rate),
        "boost": root / (1 - update.beta1**update.count),
        "eps": update.eps * root,
        "gain1": 1.0 - update.beta1,
        "gain2": 1.0 - update.beta2,
        "log2_beta1": math.log2(update.beta1) if update.beta1 else -math.inf,
        "log2_beta2": math.log2(update.beta2) if update.beta2 else -math.inf,
        "opacity_cost": float(update.opacity_cost),
        "scale_cost": float(update.scale_cost),
    }


def _numbers(tensor: Tensor) -> tuple[float, ...]:
    return tuple(tensor.numpy().ravel().tolist())


def _model(state: State) -> Arguments:
    sizes = {"count": len(state.values), "sh_width": state.sh.shape[2]}
    return sizes | {"values": state.values, "sh": state.sh}


def _moments(state: State) -> Arguments:
    return {"moments": state.moments, "sh_moments": state.sh_moments, "stepped": state.stepped}
