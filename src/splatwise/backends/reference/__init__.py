"""The reference back end: the equations in plain PyTorch, with autograd's own gradients."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from splatwise.backends.interface import (
    Gradients,
    Harmonics,
    Projection,
    RasterInputs,
    RasterSettings,
    Scene,
    Shading,
    Stage,
    TileGrid,
)
from splatwise.backends.intrinsics import Intrinsics
from splatwise.backends.reference import (
    adam,
    compositing,
    harmonics,
    l1_ssim,
    pairs,
    projection,
    training,
)
from splatwise.backends.rows import Rows
from splatwise.backends.state import State, Update
from splatwise.backends.step import RenderView, Stepper
from splatwise.backends.tensor_step import Preprocessed, TensorStepper
from splatwise.core.geometry import eyes_of


class ReferenceBackend:
    name = "reference"
    coefficient_types: tuple[torch.dtype, ...] = ()

    def cull(self, scene: Scene, settings: Projection) -> Rows:
        return projection.cull(scene, settings)

    def project(self, scene: Scene, settings: Projection, rows: Rows) -> Stage:
        def run(*inputs: Tensor) -> Sequence[Tensor]:
            traced = replace(settings, intrinsics=replace(settings.intrinsics, Ks=inputs[-1]))
            return projection.project(Scene(*inputs[:-1]), traced, rows)

        return _traced(run, [*scene, settings.intrinsics.Ks])

    def localize(self, scene: Scene, rows: Rows) -> Stage:
        return _traced(lambda *inputs: [projection.localize(Scene(*inputs), rows)], scene)

    def cast_rays(self, intrinsics: Intrinsics) -> Tensor:
        with torch.no_grad():
            return intrinsics.row_lenses().rays(intrinsics.pixel_centres())

    def locate_eyes(self, viewmats: Tensor) -> Tensor:
        return eyes_of(viewmats)

    def shade(self, inputs: Harmonics, settings: Shading, rows: Rows) -> Stage:
        return _traced(lambda *x: [harmonics.shade(Harmonics(*x), settings, rows)], inputs)

    def composite(self, inputs: RasterInputs, raster: RasterSettings, rows: Rows) -> Stage:
        absgrads = torch.zeros_like(inputs.means2d) if raster.absgrad else None
        results, pullback = _traced(
            lambda *inputs: compositing.composite(RasterInputs(*inputs), raster, rows, absgrads),
            inputs,
        )

        def pullback_with_absgrad(*gradients: Tensor | None) -> Gradients:
            if absgrads is None:
                return *pullback(*gradients), None
            absgrads.zero_()
            return *pullback(*gradients), absgrads.clone()

        return results, pullback_with_absgrad

    def trace(
        self, inputs: RasterInputs, raster: RasterSettings, rows: Rows, transmittances: Tensor
    ) -> tuple[Tensor, Tensor]:
        return compositing.trace(inputs, raster, rows, transmittances)

    def list_pairs(self, boxes: Tensor, keys: Tensor, grid: TileGrid) -> tuple[Tensor, Tensor]:
        return pairs.list_pairs(boxes, keys, grid)

    def l1_ssim_loss(
        self, image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float
    ) -> Stage:
        def score(x: Tensor, y: Tensor) -> list[Tensor]:
            return [l1_weight * (x - y).abs().mean() + ssim_weight * l1_ssim.ssim(x, y)]

        return _traced(score, (image, target))

    def adam(self, state: State, d_values: Tensor, d_sh: Tensor, update: Update) -> int:
        return adam.adam(state, d_values, d_sh, update)

    def preprocess(self, state: State, view: RenderView) -> Preprocessed:
        return training.preprocess(state, view)

    def most_gaussians(self, pixels: int, channels: int) -> int:
        return sys.maxsize

    def memory(self) -> None:
        return None

    def hold(self, state: State) -> Stepper:
        return TensorStepper(self, state)


def _traced(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor | None]) -> Stage:
    """Run `function` on a graph of its own, whose backward pass is then the pullback."""
    leaves = [x if x is None else x.detach().requires_grad_(x.requires_grad) for x in inputs]
    with torch.enable_grad():
        results = function(*leaves)

    def pullback(*gradients: Tensor | None) -> Gradients:
        fed = [
            (y, g) for y, g in zip(results, gradients, strict=True)
            if g is not None and y.requires_grad
        ]  # fmt: skip
        wanted = [x for x in leaves if x is not None and x.requires_grad]
        for leaf in wanted:
            leaf.grad = torch.zeros_like(leaf)
        if fed:
            torch.autograd.backward([y for y, _ in fed], [g for _, g in fed], retain_graph=True)
        return [x if x is None else x.grad for x in leaves]

    return results, pullback
