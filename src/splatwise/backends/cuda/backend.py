"""The stages on CUDA."""

import warnings

import torch
from torch import Tensor

from splatwise.backends.cuda import l1_ssim, projection, shading, splitting, training
from splatwise.backends.cuda.compositing import MAX_CHANNELS, Reduction
from splatwise.backends.cuda.launch import Launcher
from splatwise.backends.interface import (
    Gradients,
    Harmonics,
    Projection,
    RasterInputs,
    RasterSettings,
    RenderView,
    Scene,
    Shading,
    Stage,
    TileGrid,
)
from splatwise.backends.intrinsics import Intrinsics
from splatwise.backends.reference import ReferenceBackend, pairs
from splatwise.backends.rows import Rows
from splatwise.backends.state import State, Update
from splatwise.core.errors import FallbackWarning


class CudaBackend:
    """If `ordered`, or while torch is set to be deterministic, no float is added atomically."""

    coefficient_types: tuple[torch.dtype, ...] = tuple(shading.COEFFICIENT_TYPES)

    def __init__(self, launcher: Launcher, ordered: bool) -> None:
        self.name = "cuda:ordered" if ordered else "cuda"
        self.launcher, self.ordered = launcher, ordered
        self.reduction = Reduction.FOLDING  # the others are there to be measured against

    def cull(self, scene: Scene, settings: Projection) -> Tensor:
        return projection.cull(self.launcher, scene, settings)

    def project(self, scene: Scene, settings: Projection, rows: Rows) -> Stage:
        return projection.project(self.launcher, scene, settings, rows)

    def localize(self, scene: Scene, rows: Rows) -> Stage:
        return projection.localize(self.launcher, scene, rows)

    def cast_rays(self, intrinsics: Intrinsics) -> Tensor:
        return projection.cast_rays(self.launcher, intrinsics)

    def shade(self, inputs: Harmonics, settings: Shading, rows: Rows) -> Stage:
        return shading.shade(self.launcher, inputs, settings, rows)

    def composite(self, inputs: RasterInputs, raster: RasterSettings, rows: Rows) -> Stage:
        if inputs.colors.shape[1] > MAX_CHANNELS:
            reason = f"the cuda back end draws at most {MAX_CHANNELS} channels"
            warnings.warn(f"{reason}; using the slow reference", FallbackWarning, stacklevel=1)
            return ReferenceBackend().composite(inputs, raster, rows)
        frame = splitting.drawn(self.launcher, inputs, raster, rows)

        def pullback(*d_planes: Tensor | None) -> Gradients:
            ordered = self.ordered or torch.are_deterministic_algorithms_enabled()
            return frame.backward(d_planes, self.reduction, ordered)

        return frame.planes, pullback

    def trace(
        self, inputs: RasterInputs, raster: RasterSettings, rows: Rows, transmittances: Tensor
    ) -> tuple[Tensor, Tensor]:
        return splitting.drawn(self.launcher, inputs, raster, rows, transmittances).trace()

    def list_pairs(self, boxes: Tensor, keys: Tensor, grid: TileGrid) -> tuple[Tensor, Tensor]:
        return pairs.list_pairs(boxes, keys, grid)  # nearly all a sort, which is torch's anyway

    def l1_ssim_loss(
        self, image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float
    ) -> Stage:
        return l1_ssim.l1_ssim_loss(self.launcher, image, target, l1_weight, ssim_weight)

    def adam(self, state: State, d_values: Tensor, d_sh: Tensor, update: Update) -> int:
        return training.adam(self.launcher, state, d_values, d_sh, update)

    def preprocess(
        self, state: State, view: RenderView
    ) -> tuple[RasterInputs, RasterSettings, Rows]:
        return training.preprocess(self.launcher, state, view)

    def backward_and_step(
        self,
        state: State,
        view: RenderView,
        rows: Rows,
        colors: Tensor,
        d: Gradients,
        update: Update,
    ) -> int:
        return training.backward_and_step(self.launcher, state, view, colors, d, update)
