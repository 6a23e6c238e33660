"""Compositing torch's tensors: an image at a time, in as many parts as the device's limits ask."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.interface import Gradients, RasterInputs, RasterSettings, Stage
from splatwise.backends.rows import Rows
from splatwise.backends.webgpu.binning import SPLAT_WORDS, TILE, SplatChunk, Window, pair_limit
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Commands, Device
from splatwise.backends.webgpu.frame import SHAPE_WORDS, Frame, most_pixels
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.sorting import sort
from splatwise.backends.webgpu.tensors import (
    Array,
    as_array,
    column,
    column_sums,
    download_into,
    spans,
)

_PACK = kernel("pack.wgsl", "pack", LANES=LANES)
_ROW_WORDS = 9  # that it reads of a splat
# The columns of a row's gradient, for the first fields of `RasterInputs`.
_GRADIENTS, _ABSGRADS = (slice(0, 2), slice(2, 5), 5, slice(SHAPE_WORDS, None)), slice(6, 8)
_HEADROOM = 1.5  # of a capacity, over the forecast


@dataclass
class Forecast:
    """The last frame's pairs. With room for some more, the next need not wait to count its own."""

    pairs: int = 0


class _Sized:
    """`Commands` that give lists a capacity."""

    def __init__(self, device: Device, capacity: int) -> None:
        self.limits, self._capacity = device.limits, capacity
        self.empty, self.zeros, self.run = device.empty, device.zeros, device.run

    def room_for(self, count: Buffer) -> int:
        return self._capacity


def composite(
    device: Device, forecast: Forecast, inputs: RasterInputs, raster: RasterSettings, rows: Rows
) -> Stage:
    channels, size = inputs.colors.shape[1], (rows.images, raster.height, raster.width)
    depths = [channels, 1, 1, 1] if raster.surface else [channels, 1]
    planes = [np.empty((*size, depth), np.float32) for depth in depths]
    backgrounds, drawn = inputs.backgrounds, []
    for index, span in enumerate(rows.spans):
        dealt = _dealt(device, raster, span, channels)
        chunks = [pack(device, inputs, raster, chosen) for chosen in dealt]
        behind = [0.0] * channels if backgrounds is None else backgrounds[index].tolist()
        frames = [
            _drawn(device, forecast, chunks, window, behind, [x[index] for x in planes])
            for window in _windows(device, raster, channels)
        ]
        drawn.append((dealt, chunks, frames))
    final_transmittances = np.abs(planes[1])
    np.subtract(1, final_transmittances, out=planes[1])

    def pullback(
        d_images: Tensor | None, d_alphas: Tensor | None, *d_measures: Tensor | None
    ) -> Gradients:
        d_images = inputs.colors.new_zeros(*size, channels) if d_images is None else d_images
        d_transmittances, d_backgrounds = None if d_alphas is None else -d_alphas, None
        if backgrounds is not None:
            behind = (d_images * backgrounds[:, None, None]).sum(-1, keepdim=True)
            d_transmittances = behind if d_transmittances is None else d_transmittances + behind
            if backgrounds.requires_grad:
                shares = d_images * torch.from_numpy(final_transmittances)
                d_backgrounds = column_sums(shares.flatten(1, 2).transpose(0, 1))

        width = SHAPE_WORDS + channels
        table = np.empty((len(rows), width), np.float32)
        for index, (dealt, chunks, frames) in enumerate(drawn):
            sums = [device.zeros(len(chunk.order) * width) for chunk in chunks]
            for frame in frames:
                d_image, d_transmittance, *d_surface = (
                    x if x is None else device.upload(_under(frame.window, as_array(x)[index]))
                    for x in (d_images, d_transmittances, *d_measures)
                )
                assert d_image is not None
                frame.backward(d_image, d_transmittance, raster.absgrad, sums, *d_surface)
            for chosen, buffer in zip(dealt, sums, strict=True):
                table[chosen] = device.download(buffer).reshape(-1, width)
        absgrads = column(table, _ABSGRADS) if raster.absgrad else None
        return *(column(table, x) for x in _GRADIENTS), d_backgrounds, None, None, absgrads

    return [*map(torch.from_numpy, planes)], pullback


def pack(
    device: Device, inputs: RasterInputs, raster: RasterSettings, chosen: slice | Array
) -> SplatChunk:
    bounds = raster.only_tiles if raster.radii is None else raster.radii
    assert bounds is not None
    means2d, shapes, opacities, colors, depths, boxes = (
        as_array(x)[chosen] for x in (*inputs[:4], raster.depths, bounds)
    )
    count = len(means2d)
    table = np.empty((count, _ROW_WORDS), np.float32)
    table[:, :2], table[:, 2], table[:, 3], table[:, 4:7] = means2d, opacities, depths, shapes
    table.view(np.int32)[:, 7:] = boxes
    on_device = device.upload(colors)
    splats, keys = device.empty(count * SPLAT_WORDS), device.empty(count)
    device.run(
        _PACK,
        groups_for(count),
        size=(raster.width, raster.height),
        count=count,
        channels=inputs.colors.shape[1],
        tile_size=raster.tile_size,
        confined=raster.radii is None,
        rows=device.upload(table),
        colors=on_device,
        splats=splats,
        keys=keys,
    )
    return SplatChunk(splats, on_device, sort(device, keys)[1])


def _drawn(
    device: Device,
    forecast: Forecast,
    chunks: list[SplatChunk],
    window: Window,
    background: list[float],
    planes: list[Array],  # of the image, whose window it fills
) -> Frame:
    """After one wait, or after more if the forecast was too low."""
    surface = len(planes) > 2

    def draw(commands: Commands) -> tuple[Frame, int]:
        frame = Frame(commands, chunks, window, background, surface)
        buffers = [frame.draw(), frame.final_transmittances]
        buffers += [frame.distortion, frame.median] if surface else []
        parts = [(_under(window, x), buffer) for x, buffer in zip(planes, buffers, strict=True)]
        listed = np.zeros(2, np.uint32)
        if frame.listed is not None and len(chunks[0].order):
            parts.append((listed.view(np.float32), frame.listed))
        download_into(device, parts)
        return frame, int(listed[1])

    capacity = min(int(_HEADROOM * forecast.pairs), pair_limit(device))
    hopeful = capacity and len(chunks) == 1 and len(chunks[0].order)
    frame, pairs = draw(_Sized(device, capacity) if hopeful else device)
    if hopeful and pairs > capacity:
        frame, pairs = draw(device)
    forecast.pairs = pairs
    return frame


def _dealt(
    device: Device, raster: RasterSettings, span: slice, channels: int
) -> list[slice | Array]:
    """An image's rows as chunks. More rows than fit in one are sorted here, and cut by depth."""
    most = max(device.limits.words // (SHAPE_WORDS + channels), 1)
    if span.stop - span.start <= most:
        return [span]
    return [x.numpy() for x in (span.start + raster.depths[span].argsort(stable=True)).split(most)]


def _windows(device: Device, raster: RasterSettings, channels: int) -> list[Window]:
    tiles = most_pixels(device, channels, raster.surface) // (TILE * TILE)
    across = max(min(tiles, -(-raster.width // TILE)), 1)
    return [
        Window(x.start, y.start, x.stop - x.start, y.stop - y.start)
        for y in spans(raster.height, max(tiles // across, 1) * TILE)
        for x in spans(raster.width, across * TILE)
    ]


def _under(window: Window, image: Array) -> Array:
    left, top, width, height = window
    return image[top : top + height, left : left + width]
