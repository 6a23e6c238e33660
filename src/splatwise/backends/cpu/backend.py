"""The stages on the CPU."""

from types import ModuleType

import torch
from torch import Tensor

from splatwise.backends.cpu import compositing, l1_ssim, pairs, projection, shading, training
from splatwise.backends.cpu.launch import Kernels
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
from splatwise.backends.rows import Rows
from splatwise.backends.state import State, Update


class CpuBackend:
    coefficient_types: tuple[torch.dtype, ...] = ()

    def __init__(self, instruction_set: str, extension: ModuleType) -> None:
        self.name = f"cpu:{instruction_set}"
        self.kernels = Kernels(extension)

    def cull(self, scene: Scene, settings: Projection) -> Tensor:
        return projection.cull(self.kernels, scene, settings)

    def project(self, scene: Scene, settings: Projection, rows: Rows) -> Stage:
        return projection.project(self.kernels, scene, settings, rows)

    def localize(self, scene: Scene, rows: Rows) -> Stage:
        return projection.localize(self.kernels, scene, rows)

    def cast_rays(self, intrinsics: Intrinsics) -> Tensor:
        return projection.cast_rays(self.kernels, intrinsics)

    def shade(self, inputs: Harmonics, settings: Shading, rows: Rows) -> Stage:
        return shading.shade(self.kernels, inputs, settings, rows)

    def composite(self, inputs: RasterInputs, raster: RasterSettings, rows: Rows) -> Stage:
        return compositing.composite(self.kernels, inputs, raster, rows)

    def trace(
        self, inputs: RasterInputs, raster: RasterSettings, rows: Rows, transmittances: Tensor
    ) -> tuple[Tensor, Tensor]:
        return compositing.trace(self.kernels, inputs, raster, rows, transmittances)

    def list_pairs(self, boxes: Tensor, keys: Tensor, grid: TileGrid) -> tuple[Tensor, Tensor]:
        return pairs.list_pairs(self.kernels, boxes, keys, grid)

    def l1_ssim_loss(
        self, image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float
    ) -> Stage:
        return l1_ssim.l1_ssim_loss(self.kernels, image, target, l1_weight, ssim_weight)

    def adam(self, state: State, d_values: Tensor, d_sh: Tensor, update: Update) -> int:
        return training.adam(self.kernels, state, d_values, d_sh, update)

    def preprocess(
        self, state: State, view: RenderView
    ) -> tuple[RasterInputs, RasterSettings, Rows]:
        return training.preprocess(self.kernels, state, view)

    def backward_and_step(
        self,
        state: State,
        view: RenderView,
        rows: Rows,
        colors: Tensor,
        d: Gradients,
        update: Update,
    ) -> int:
        return training.backward_and_step(self.kernels, state, view, rows, colors, d, update)
