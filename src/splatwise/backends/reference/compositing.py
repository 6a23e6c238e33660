"""Front-to-back alpha compositing, a tile at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from splatwise.backends.interface import Footprint, RasterInputs, RasterSettings
from splatwise.backends.reference import footprints
from splatwise.backends.rows import Rows
from splatwise.core.geometry import tile_boxes
from splatwise.core.rules import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE


class _Tile(NamedTuple):
    ids: Tensor  # [S], its splats' rows in drawing order
    pixels: Tensor  # [P, 2], their centres
    places: Tensor  # [P], their positions among all the images' pixels


def composite(
    inputs: RasterInputs, raster: RasterSettings, rows: Rows, absgrads: Tensor | None
) -> list[Tensor]:
    """The results of `Backend.composite`. The backward pass adds the absgrad to `absgrads`."""
    places, drawn = [], []
    for tile in _tiles(inputs, raster, rows):
        alphas, depths = _alphas(inputs, raster, tile, absgrads)
        weights, transmittance = _weights(alphas)
        weighted = weights * depths
        sums = [weights @ inputs.colors[tile.ids, :-1], weighted.sum(-1), weights.sum(-1)]
        if raster.surface:
            nearer = weighted.cumsum(-1) - weighted
            sums.append(2 * (weights * (depths * (1 - transmittance) - nearer)).sum(-1))
            sums.append(_last_where((weights > 0) & (transmittance > 0.5), depths))
        places.append(tile.places)
        drawn.append(torch.column_stack(sums))

    widths = [inputs.colors.shape[1], 1] + [1, 1] * raster.surface
    planes = inputs.colors.new_zeros(rows.images, raster.height, raster.width, sum(widths))
    if places:
        planes.flatten(0, 2).index_copy_(0, torch.cat(places), torch.cat(drawn))
    color, alpha, *measures = (plane.contiguous() for plane in planes.split(widths, -1))
    if inputs.backgrounds is not None:
        color = color + (1 - alpha) * inputs.backgrounds[:, None, None]
    return [color, alpha, *measures]


@torch.no_grad()
def trace(
    inputs: RasterInputs, raster: RasterSettings, rows: Rows, transmittances: Tensor
) -> tuple[Tensor, Tensor]:
    blends = [torch.empty(2, 0, dtype=torch.int64, device=rows.device)]
    for tile in _tiles(inputs, raster, rows):
        alphas, _ = _alphas(inputs, raster, tile, None)
        weights, _ = _weights(alphas, transmittances.flatten()[tile.places, None])
        pixel, splat = weights.nonzero().T
        blends.append(torch.stack([tile.ids[splat], tile.places[pixel]]))
    ids, places = torch.cat(blends, 1)
    places, order = places.sort(stable=True)
    return ids[order], places


def _alphas(
    inputs: RasterInputs, raster: RasterSettings, tile: _Tile, absgrads: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each splat's alpha and last channel at each pixel, [P, S]."""
    pixels, shapes = tile.pixels[:, None], inputs.shapes[tile.ids]
    offsets = pixels - inputs.means2d[tile.ids]
    if absgrads is not None:
        # A shift of each splat at each pixel, whose gradient is wanted before it is summed.
        shifts = torch.zeros_like(offsets, requires_grad=True)
        _add_absgrads_in_backward(shifts, tile.ids, absgrads)
        offsets = offsets - shifts
        if raster.whole_absgrad:
            pixels = pixels - shifts
    depths = hits = inputs.colors[tile.ids, -1].expand(offsets.shape[:2])
    if raster.footprint is Footprint.CONIC:
        falloff = footprints.conic_falloff(offsets, shapes)
    elif raster.footprint is Footprint.SURFEL:
        falloff, hits = footprints.surfel_falloff(pixels, offsets, shapes, depths)
    else:
        directions, origins = (
            shapes.new_zeros(3) if rays is None else rays.view(-1, 1, 3)[tile.places]
            for rays in (inputs.directions, inputs.origins)
        )
        has_ray = directions.any(-1, keepdim=True)
        falloff, hits = footprints.ray_falloff(origins, directions.where(has_ray, 1), shapes)
        falloff = falloff.where(has_ray[..., 0], torch.inf)
    alphas = (inputs.opacities[tile.ids] * torch.exp(-falloff)).clamp(max=MAX_ALPHA)
    return alphas.where(alphas >= MIN_ALPHA, 0), hits if raster.hit_depth else depths


def _weights(alphas: Tensor, start: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
    """Each splat's share of each pixel, and the transmittance in front of it."""
    after = (1 - alphas).cumprod(-1)
    before = start * torch.cat([torch.ones_like(after[:, :1]), after[:, :-1]], -1)
    return (alphas * before).where(start * after > MIN_TRANSMITTANCE, 0), before


def _last_where(condition: Tensor, values: Tensor) -> Tensor:
    """In each row, the last value for which the condition holds; zero if none."""
    later = condition.flip(-1).cumsum(-1).flip(-1)
    return values.where(condition & (later == 1), 0).sum(-1)


def _tiles(inputs: RasterInputs, raster: RasterSettings, rows: Rows) -> Iterator[_Tile]:
    """The tiles that have splats."""
    xs = torch.arange(raster.width, device=rows.device).split(raster.tile_size)
    ys = torch.arange(raster.height, device=rows.device).split(raster.tile_size)
    left, top, right, bottom = _boxes(inputs, raster).T
    sound = _sound(inputs, raster)
    for image, span in enumerate(rows.spans):
        order = span.start + raster.depths[span].argsort(stable=True)
        order = order[sound[order]]
        for j, y in enumerate(ys):
            strip = order[(top[order] <= j) & (j < bottom[order])]
            if not len(strip):
                continue
            for i in range(int(left[strip].min()), int(right[strip].max())):
                ids = strip[(left[strip] <= i) & (i < right[strip])]
                if len(ids):
                    corners = torch.cartesian_prod(xs[i], y)
                    places = (image * raster.height + corners[:, 1]) * raster.width + corners[:, 0]
                    yield _Tile(ids, corners.to(inputs.means2d.dtype) + 0.5, places)


def _boxes(inputs: RasterInputs, raster: RasterSettings) -> Tensor:
    if raster.radii is not None:
        return tile_boxes(inputs.means2d, raster.radii, raster.tile_size, *raster.grid)
    assert raster.only_tiles is not None
    return torch.cat([raster.only_tiles, raster.only_tiles + 1], -1)


@torch.no_grad()
def _sound(inputs: RasterInputs, raster: RasterSettings) -> Tensor:
    """Which rows can be drawn at all."""
    fields = [inputs.means2d, inputs.shapes.flatten(1), inputs.opacities, inputs.colors]
    sound = torch.column_stack(fields).isfinite().all(-1)
    if raster.footprint is Footprint.CONIC:  # an ellipse
        sound &= (inputs.shapes[:, ::2] > 0).all(-1)
    return sound


def _add_absgrads_in_backward(shifts: Tensor, ids: Tensor, absgrads: Tensor) -> None:
    def add(gradient: Tensor) -> None:
        absgrads.index_add_(0, ids, gradient.abs().sum(0))

    shifts.register_hook(add)
