"""Launches the compositor of `kernels/cuda/frame.h`, on all the images at once."""

from enum import Enum

import torch
from torch import Tensor

from splatwise.backends.cuda.binning import Bins
from splatwise.backends.cuda.launch import WARPS, Arguments, Launcher, blocks_for, variant
from splatwise.backends.interface import (
    PLANES,
    Footprint,
    Gradients,
    RasterInputs,
    RasterSettings,
    as_gradients,
)

MAX_CHANNELS = 1024  # the fixed-order mode's totals have to fit in shared memory

_WARP_WIDTH = 8


class Reduction(Enum):
    """How a warp sums over its pixels; see `kernels/cuda/reduce.h`. Shuffles a splat, for RGB:"""

    BUTTERFLY = "kButterfly"  # 45
    HALVING = "kHalving"  # 12
    FOLDING = "kFolding"  # 7.5


class Frame:
    """A forward pass, with what the others need of it."""

    def __init__(
        self,
        launch: Launcher,
        inputs: RasterInputs,
        raster: RasterSettings,
        bins: Bins,
        transmittances: Tensor | None = None,
        **given: tuple[float, ...],  # in place of tensors in `inputs`
    ) -> None:
        self._launch, self._inputs, self._raster, self._bins = launch, inputs, raster, bins
        self._parameters = bins.channels, raster.tile_size % _WARP_WIDTH != 0
        size, surface = (bins.images, raster.height, raster.width), bool(raster.surface)

        def integers(*shape: int) -> Tensor:
            return launch.empty(*shape, dtype=torch.int32)

        self._arguments: Arguments = bins.arguments() | {
            "width": raster.width,
            "height": raster.height,
            **dict(zip(RasterInputs._fields[3:], inputs[3:], strict=True)),
            "contributors": integers(bins.slots.shape[0] // 32 + bins.tiles, WARPS),
            "warp_ends": integers(bins.tiles, WARPS),
            "ends": integers(*size),
            "final_transmittances": launch.empty(*size, 1),
            "median_ends": integers(*size) if surface else None,
            "depth_sums": launch.empty(*size) if surface else None,
            **given,
        }
        depths = [bins.channels, 1, 1, 1] if surface else [bins.channels, 1]
        self.planes = [launch.empty(*size, depth) for depth in depths]
        planes = dict(zip(PLANES, self.planes, strict=False))
        self._run("Blend", surface, **planes, transmittances=transmittances)

    def backward(self, d_planes: Gradients, reduction: Reduction, ordered: bool) -> Gradients:
        launch, inputs, raster, bins = self._launch, self._inputs, self._raster, self._bins
        footprint, values = _backward_footprint(raster, bins), sums_of(raster, bins.channels)
        sums = launch.zeros(bins.slots.shape[0] if ordered else bins.count, values)
        d_rays = launch.gradient_buffers(inputs[5:])
        surface = any(d is not None for d in d_planes[2:])
        options = surface, f"Reduction::{reduction.value}", ordered
        kernel = variant("BlendBackward", footprint, *self._parameters, *options)
        gradients = as_gradients(PLANES[: len(d_planes)], d_planes)
        gradients |= as_gradients(RasterInputs._fields[5:], d_rays)
        launch("blend_backward", kernel, bins.tiles, **self._arguments, **gradients, sums=sums)
        if ordered:
            sums = self._add_slots(sums)

        d_splats: list[Tensor | None] = [launch.empty(*x.shape) for x in inputs[:4]]
        if raster.footprint is Footprint.RAY:
            d_splats[0] = None  # means2d only places the boxes
        absgrads = launch.empty(bins.count, 2) if raster.absgrad else None
        launch(
            *("bin", variant("Collect", footprint, bins.held), blocks_for(bins.count)),
            **as_gradients(RasterInputs._fields[:4], d_splats),
            count=bins.count,
            channels=bins.channels,
            records=bins.records,
            shapes=inputs.shapes,
            opacities=inputs.opacities,
            sums=sums,
            absgrads=absgrads,
        )
        return *d_splats, self._background_gradient(d_planes[0]), *d_rays, absgrads

    def trace(self) -> tuple[Tensor, Tensor]:
        counts = self._launch.zeros(self._arguments["ends"].numel(), dtype=torch.int64)
        self._run("Trace", cursors=counts, blends=None)
        pixels = torch.repeat_interleave(counts)
        rows = self._launch.empty(len(pixels), dtype=torch.int64)
        self._run("Trace", cursors=counts.cumsum(0) - counts, blends=rows)
        return rows, pixels

    def _run(self, name: str, *more: bool, **arguments: object) -> None:
        kernel = variant(name, self._bins.footprint, *self._parameters, *more)
        self._launch("blend", kernel, self._bins.tiles, **self._arguments, **arguments)

    def _add_slots(self, slot_sums: Tensor) -> Tensor:
        bins, values = self._bins, slot_sums.shape[1]
        sums = self._launch.empty(bins.count, values)
        self._launch(
            *("bin", "AddSlots", blocks_for(sums.numel())),
            count=bins.count,
            capacity=len(slot_sums),
            values=values,
            order=bins.order,
            slot_ends=bins.slot_ends,
            slot_sums=slot_sums,
            sums=sums,
        )
        return sums

    def _background_gradient(self, d_image: Tensor | None) -> Tensor | None:
        backgrounds = self._inputs.backgrounds
        if backgrounds is None or not backgrounds.requires_grad:
            return None
        if d_image is None:
            return torch.zeros_like(backgrounds)
        return (d_image * self._arguments["final_transmittances"]).sum((1, 2))  # type: ignore[no-any-return]


def sums_of(raster: RasterSettings, channels: int) -> int:
    """The floats that the backward pass sums for a splat: its footprint's `kSums`, and colours."""
    if raster.footprint is Footprint.RAY:
        return 10 + channels
    own = 6 if raster.footprint is Footprint.CONIC else 12 + bool(raster.hit_depth)
    return own + 2 * bool(raster.absgrad) + channels


def _backward_footprint(raster: RasterSettings, bins: Bins) -> str:
    """The footprint that gathers the sums asked for."""
    absgrad, hit_depth = bool(raster.absgrad), bool(raster.hit_depth)
    if raster.footprint is Footprint.CONIC:
        return variant("Conic", absgrad)
    if raster.footprint is Footprint.SURFEL:
        whole = absgrad and raster.whole_absgrad
        return variant("Surfel", hit_depth, absgrad, whole)
    return bins.footprint
