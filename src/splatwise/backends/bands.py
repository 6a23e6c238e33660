"""Compositing a model that several ranks share: each rank draws a band of the image.

All ranks work on the same photo, so a step is the one that a single process would take.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends.interface import (
    Backend,
    Footprint,
    Gradients,
    RasterInputs,
    RasterSettings,
    Stage,
)
from splatwise.backends.rows import Rows
from splatwise.core.collectives import all_to_all_int32, all_to_all_tensor_list
from splatwise.core.ranks import Ranks


def composite(
    backend: Backend, inputs: RasterInputs, raster: RasterSettings, rows: Rows, ranks: Ranks
) -> Stage:
    """Every rank gets the whole image, and must give the pullback the same gradient of it."""
    if ranks.count == 1:
        return backend.composite(inputs, raster, rows)
    assert raster.radii is not None
    band, surfels = -(-raster.height // ranks.count), raster.footprint is Footprint.SURFEL
    top = band * ranks.own
    # A splat is drawn on whole tiles, and a tilted disc can show anywhere in those.
    reach = raster.radii[:, 1] + band / 2 + raster.tile_size * surfels
    middles = (torch.arange(ranks.count, device=rows.device)[:, None] + 0.5) * band
    drawn = raster.radii[:, 0] > 0  # dense rows have the culled splats too
    reaching = Rows.packed(1, ranks.count, drawn & ((inputs.means2d[:, 1] - middles).abs() < reach))
    sent = [span.stop - span.start for span in reaching.spans]
    received = all_to_all_int32(ranks.count, sent)

    fields = [inputs.means2d, inputs.shapes, inputs.opacities, inputs.colors, raster.depths]
    fields = [x.detach() for x in (*fields, raster.radii.view(torch.float32))]
    records = _pack(fields).index_select(0, reaching.gaussian_ids)
    (records,) = all_to_all_tensor_list(ranks.count, [records], sent, received)
    means2d, shapes, opacities, colors, depths, radii = _unpack(records, fields)
    means2d[:, 1] -= top
    if surfels:
        shapes[:, 1] -= top * shapes[:, 2]
    for x in (means2d, shapes, opacities, colors):
        x.requires_grad_()
    planes, pullback = backend.composite(
        RasterInputs(means2d, shapes, opacities, colors, inputs.backgrounds),
        replace(raster, height=band, depths=depths, radii=radii.view(torch.int32)),
        Rows.listed([len(records)], rows.device),
    )

    def pullback_to_owners(*d_planes: Tensor | None) -> Gradients:
        d = list(pullback(*(x if x is None else _band(x, top, band) for x in d_planes)))
        per_row = {k: x for k in (0, 1, 2, 3, -1) if (x := d[k]) is not None}
        if surfels:
            per_row[1][:, 2] -= top * per_row[1][:, 1]
        parts = list(per_row.values())
        (returned,) = all_to_all_tensor_list(ranks.count, [_pack(parts)], received, sent)
        sums = returned.new_zeros(len(rows), returned.shape[1])
        for ids, share in zip(reaching.gaussian_ids.split(sent), returned.split(sent), strict=True):
            sums.index_add_(0, ids, share)
        for k, x in zip(per_row, _unpack(sums, parts), strict=True):
            d[k] = x
        return d

    whole = ranks.join([plane[0].detach() for plane in planes])
    return [plane[None, : raster.height] for plane in whole], pullback_to_owners


def _band(images: Tensor, top: int, height: int) -> Tensor:
    """Rows of [I, H, W, D] images, with zeros for those below the last."""
    inside = images[:, top : top + height]
    return pad(inside, (0, 0, 0, 0, 0, height - inside.shape[1])).contiguous()


def _pack(fields: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.reshape(len(x), x.shape[1:].numel()) for x in fields], 1)


def _unpack(records: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = records.split([x.shape[1:].numel() for x in like], 1)
    return [
        part.clone(memory_format=torch.contiguous_format).view(len(part), *x.shape[1:])
        for part, x in zip(parts, like, strict=True)
    ]
