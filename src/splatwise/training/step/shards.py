"""Training one model on the ranks of `torch.distributed`.

Each rank holds, grows and steps a share of the Gaussians. All ranks work on the same photo, so a
step is the one that a single process would take, and the recipes need no changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends.interface import (
    FusedBackend,
    Gradients,
    RasterInputs,
    RasterSettings,
    Stage,
)
from splatwise.backends.rows import Rows
from splatwise.core.collectives import (
    all_gather_tensor_list,
    all_to_all_int32,
    all_to_all_tensor_list,
)
from splatwise.core.errors import InputError

_BACKGROUNDS = RasterInputs._fields.index("backgrounds")


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1

    @classmethod
    def current(cls) -> Self:
        if dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        return cls()

    def deal(self, total: int) -> slice:
        """This rank's rows out of `total`. Dealt in turn, every share covers the whole scene."""
        if total < self.count:
            raise InputError(f"{self.count} ranks cannot share {total} Gaussians")
        return slice(self.own, total, self.count)

    def share(self, total: int) -> int:
        return len(range(self.own, total, self.count))

    def join(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Every rank's rows, in rank order. Collective."""
        return all_gather_tensor_list(self.count, tensors)

    def to_first(self, tensor: Tensor) -> Tensor:
        """The same on the first rank, and no rows on the others. Collective."""
        splits = [len(tensor)] + [0] * (self.count - 1)
        return all_to_all_tensor_list(self.count, [tensor], splits)[0]

    def collect(self, *numbers: int) -> Tensor:
        """Every rank's numbers, [ranks, len(numbers)]. Collective."""
        return self.join([torch.tensor([numbers])])[0]


class Banded:
    """A fused back end whose `composite` draws all ranks' splats, a band of the image on each."""

    def __init__(self, backend: FusedBackend, ranks: Ranks) -> None:
        self._backend, self._ranks = backend, ranks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def composite(self, inputs: RasterInputs, raster: RasterSettings, rows: Rows) -> Stage:
        """Every rank gets the whole image, and gives the pullback the same gradient of it."""
        assert raster.radii is not None
        ranks, band = self._ranks.count, -(-raster.height // self._ranks.count)
        top = band * self._ranks.own
        y, reach = inputs.means2d[:, 1], raster.radii[:, 1] + band / 2
        middles = [(rank + 0.5) * band for rank in range(ranks)]
        reaching = [((y - middle).abs() < reach).nonzero()[:, 0] for middle in middles]
        sent = [len(ids) for ids in reaching]
        received = all_to_all_int32(ranks, sent)

        fields = [*inputs[:2], inputs.opacities[:, None], inputs.colors]
        fields += [raster.depths[:, None], raster.radii.view(torch.float32)]
        records = torch.cat(fields, 1).index_select(0, torch.cat(reaching))
        (records,) = all_to_all_tensor_list(ranks, [records], sent, received)
        means2d, shapes, opacities, colors, depths, radii = _unpack(records, fields)
        means2d[:, 1] -= top
        planes, pullback = self._backend.composite(
            RasterInputs(means2d, shapes, opacities[:, 0], colors, inputs.backgrounds),
            replace(raster, height=band, depths=depths[:, 0], radii=radii.view(torch.int32)),
            Rows.listed([len(records)], rows.device),
        )

        def pullback_to_owners(*d_planes: Tensor | None) -> Gradients:
            d = list(pullback(*(x if x is None else _band(x, top, band) for x in d_planes)))
            per_row = {k: x for k, x in enumerate(d) if x is not None and k != _BACKGROUNDS}
            parts = [x if x.ndim == 2 else x[:, None] for x in per_row.values()]
            (returned,) = all_to_all_tensor_list(ranks, [torch.cat(parts, 1)], received, sent)
            sums = returned.new_zeros(len(rows), returned.shape[1])
            for ids, share in zip(reaching, returned.split(sent), strict=True):
                sums.index_add_(0, ids, share)
            for k, x in zip(per_row, _unpack(sums, parts), strict=True):
                d[k] = x.squeeze(1)
            return d

        whole = self._ranks.join([plane[0] for plane in planes])
        return [plane[None, : raster.height] for plane in whole], pullback_to_owners


def _band(images: Tensor, top: int, height: int) -> Tensor:
    """Rows of [I, H, W, D] images, with zeros for those below the last."""
    inside = images[:, top : top + height]
    return pad(inside, (0, 0, 0, 0, 0, height - inside.shape[1])).contiguous()


def _unpack(records: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = records.split([x.shape[1] for x in like], 1)
    return [x.clone(memory_format=torch.contiguous_format) for x in parts]
