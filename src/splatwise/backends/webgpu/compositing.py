"""Compositing torch's tensors: an image at a time, in as many parts as the device's limits ask."""

import torch
from torch import Tensor

from splatwise.backends.interface import Gradients, RasterInputs, RasterSettings, Stage
from splatwise.backends.rows import Rows
from splatwise.backends.webgpu.binning import SPLAT_WORDS, TILE, SplatChunk, Window
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.frame import SHAPE_WORDS, Frame, most_pixels
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.sorting import sort
from splatwise.backends.webgpu.tensors import column_sums, columns, download, spans, upload

_PACK = kernel("pack.wgsl", "pack", LANES=LANES)


def composite(device: Device, inputs: RasterInputs, raster: RasterSettings, rows: Rows) -> Stage:
    channels, size = inputs.colors.shape[1], (rows.images, raster.height, raster.width)
    empty, zeros = inputs.colors.new_empty, inputs.colors.new_zeros
    images, final_transmittances = empty(*size, channels), empty(*size, 1)
    measures = [empty(*size, 1), empty(*size, 1)] if raster.surface else []
    backgrounds = inputs.backgrounds
    backgrounds = zeros(rows.images, channels) if backgrounds is None else backgrounds
    drawn = []
    for index, span in enumerate(rows.spans):
        dealt = _dealt(device, raster, span, channels)
        chunks = [pack(device, inputs, raster, chosen) for chosen in dealt]
        behind = backgrounds[index].tolist()
        windows = _windows(device, raster, channels)
        frames = [Frame(device, chunks, x, behind, raster.surface) for x in windows]
        for frame in frames:
            buffers = [frame.draw(), frame.final_transmittances]
            buffers += [frame.distortion, frame.median] if raster.surface else []
            for planes, buffer in zip(
                (images, final_transmittances, *measures), buffers, strict=True
            ):
                part = _under(frame.window, planes[index])
                part.copy_(download(device, buffer, *part.shape))
        drawn.append((dealt, chunks, frames))
    final_transmittances.abs_()

    def pullback(
        d_images: Tensor | None, d_alphas: Tensor | None, *d_measures: Tensor | None
    ) -> Gradients:
        d_images = zeros(*size, channels) if d_images is None else d_images
        d_transmittances = zeros(*size, 1) if d_alphas is None else -d_alphas
        d_backgrounds = None
        if inputs.backgrounds is not None:
            d_transmittances += (d_images * backgrounds[:, None, None]).sum(-1, keepdim=True)
            if inputs.backgrounds.requires_grad:
                d_backgrounds = column_sums(
                    (d_images * final_transmittances).flatten(1, 2).transpose(0, 1)
                )

        width = SHAPE_WORDS + channels
        table = empty(len(rows), width)
        for index, (dealt, chunks, frames) in enumerate(drawn):
            sums = [device.zeros(len(chunk.order) * width) for chunk in chunks]
            for frame in frames:
                d_image, d_transmittance, *d_surface = (
                    x if x is None else upload(device, _under(frame.window, x[index]))
                    for x in (d_images, d_transmittances, *d_measures)
                )
                assert d_image is not None
                frame.backward(d_image, d_transmittance, raster.absgrad, sums, *d_surface)
            for chosen, buffer in zip(dealt, sums, strict=True):
                table[chosen] = download(device, buffer, len(buffer) // width, width)
        d_means2d, d_factors, d_opacities, absgrads, d_colors = columns(table, 2, 3, 1, 2, channels)
        d_inputs = d_means2d, d_factors, d_opacities[:, 0], d_colors, d_backgrounds, None, None
        return *d_inputs, absgrads if raster.absgrad else None

    return [images, 1 - final_transmittances, *measures], pullback


def pack(
    device: Device, inputs: RasterInputs, raster: RasterSettings, chosen: slice | Tensor
) -> SplatChunk:
    fields = inputs.means2d, inputs.opacities, raster.depths, inputs.shapes
    table = torch.column_stack([x[chosen] for x in fields])
    bounds = raster.only_tiles if raster.radii is None else raster.radii
    assert bounds is not None
    count, colors = len(table), upload(device, inputs.colors[chosen])
    splats, keys = device.empty(count * SPLAT_WORDS), device.empty(count)
    device.run(
        _PACK,
        groups_for(count),
        size=(raster.width, raster.height),
        count=count,
        channels=inputs.colors.shape[1],
        tile_size=raster.tile_size,
        confined=raster.radii is None,
        rows=upload(device, torch.nn.functional.pad(table, (0, 1))),
        bounds=upload(device, bounds[chosen]),
        colors=colors,
        splats=splats,
        keys=keys,
    )
    return SplatChunk(splats, colors, sort(device, keys)[1])


def _dealt(
    device: Device, raster: RasterSettings, span: slice, channels: int
) -> list[slice | Tensor]:
    """An image's rows as chunks. More rows than fit in one are sorted here, and cut by depth."""
    most = max(device.limits.words // (SHAPE_WORDS + channels), 1)
    if span.stop - span.start <= most:
        return [span]
    return [*(span.start + raster.depths[span].argsort(stable=True)).split(most)]


def _windows(device: Device, raster: RasterSettings, channels: int) -> list[Window]:
    tiles = most_pixels(device, channels, raster.surface) // (TILE * TILE)
    across = max(min(tiles, -(-raster.width // TILE)), 1)
    return [
        Window(x.start, y.start, x.stop - x.start, y.stop - y.start)
        for y in spans(raster.height, max(tiles // across, 1) * TILE)
        for x in spans(raster.width, across * TILE)
    ]


def _under(window: Window, image: Tensor) -> Tensor:
    return image.narrow(0, window.top, window.height).narrow(1, window.left, window.width)
