"""Launches `kernels/cpu/intersect.cpp`."""

import torch
from torch import Tensor

from splatwise.backends.cpu.launch import Kernels
from splatwise.backends.interface import TileGrid
from splatwise.core.buffers import empty


def list_pairs(
    kernels: Kernels, boxes: Tensor, keys: Tensor, grid: TileGrid
) -> tuple[Tensor, Tensor]:
    total = int((boxes[:, 2:] - boxes[:, :2]).prod(-1).sum())
    pair_keys, pair_rows = empty(total, dtype=torch.int64), empty(total, dtype=torch.int32)
    kernels(
        "list_pairs",
        **grid._asdict(),
        tile_bits=grid.tile_bits,
        count=len(keys),
        total=total,
        order=keys.argsort(stable=True),
        boxes=boxes,
        keys=keys,
        pair_keys=pair_keys,
        pair_rows=pair_rows,
    )
    return pair_keys, pair_rows
