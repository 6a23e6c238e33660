"""A truncated signed distance field, kept only in blocks of voxels that lie near the surface."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splatwise.backends.cpu.fusion import BLOCK, DepthView, fuse_depths
from splatwise.core.similarity import Similarity

TRUNCATION = 6  # voxels; in a narrower band, the noise of the depths leaves holes
CHUNK = 64  # voxels along each side of what is made dense at a time
_BITS = 21  # of each coordinate in a key
_CORNERS = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)

Cell = tuple[int, int, int]


class Chunk(NamedTuple):
    """A cube of CHUNK + 1 voxels a side, whose last layers are the next ones' first."""

    distances: NDArray[np.float32]  # from -1 inside to 1 outside
    weights: NDArray[np.float32]  # about the number of views that say so


@dataclass
class Volume:
    grid: Similarity  # from voxels to the world; its scale is a voxel's length
    blocks: Tensor  # [B, 3] int32, in blocks
    sums: Tensor = field(init=False)
    weights: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.sums, self.weights = torch.zeros(2, len(self.blocks), BLOCK, BLOCK, BLOCK)
        self._rows = {(x, y, z): row for row, (x, y, z) in enumerate(self.blocks.tolist())}

    def fuse(self, view: DepthView) -> None:
        viewmat = (view.viewmat.double() @ torch.from_numpy(self.grid.matrix)).float()
        on_grid, truncation = view._replace(viewmat=viewmat), TRUNCATION * self.grid.scale
        fuse_depths(on_grid, self.blocks, self.sums, self.weights, truncation)

    def chunks(self) -> Iterator[Cell]:
        """Those that hold blocks."""
        return map(tuple, (self.blocks // (CHUNK // BLOCK)).unique(dim=0).tolist())

    def chunk(self, cell: Cell) -> Chunk:
        across = CHUNK // BLOCK + 1
        places = np.indices([across] * 3).reshape(3, -1).T + np.multiply(cell, across - 1)
        rows = np.array([self._rows.get((x, y, z), -1) for x, y, z in places.tolist()])
        tables = np.zeros((2, across**3, BLOCK, BLOCK, BLOCK), np.float32)
        for table, own in zip(tables, (self.sums, self.weights), strict=True):
            table[rows >= 0] = own.numpy()[rows[rows >= 0]]
        sums, weights = (x[: CHUNK + 1, : CHUNK + 1, : CHUNK + 1] for x in map(dense, tables))
        return Chunk(sums / weights.clip(min=np.float32(1e-6)), weights)


def dense(blocks: NDArray[np.float32], counts: Cell | None = None) -> NDArray[np.float32]:
    """A full grid of blocks [X Y Z, 8, 8, 8], by default a cube, as one array of voxels."""
    x, y, z = counts or [round(len(blocks) ** (1 / 3))] * 3
    interleaved = blocks.reshape(x, y, z, BLOCK, BLOCK, BLOCK).transpose(0, 3, 1, 4, 2, 5)
    return interleaved.reshape(x * BLOCK, y * BLOCK, z * BLOCK)


def agreed(views: list[Tensor], least: int) -> Tensor:
    """Those of the views' points [N, 3] whose unit cubes `least` of the views have points in."""
    owns = [_keys(points).unique(return_inverse=True) for points in views]
    _, cubes, counts = torch.cat([x for x, _ in owns]).unique(True, True, True)
    enough = (counts >= least)[cubes].split([len(keys) for keys, _ in owns])
    return torch.cat([x[ok[own]] for x, ok, (_, own) in zip(views, enough, owns, strict=True)])


def blocks_near(views: list[Tensor], least: int) -> Tensor:
    """[B, 3]: those round the points [N, 3], in voxels, that `least` of the views agree on."""
    points = BLOCK * agreed([points / BLOCK for points in views], least)
    # One for each cell of half a block is enough to say which blocks are near.
    halves = _cells(_keys(2 * points / BLOCK).unique()) + 0.5
    near = [_keys((halves + corner) / 2).unique() for corner in _CORNERS]
    return _cells(torch.cat(near).unique()).int()


def _keys(points: Tensor) -> Tensor:
    x, y, z = (points.floor().long() + (1 << _BITS - 1)).clamp_(0, (1 << _BITS) - 1).unbind(1)
    return x << 2 * _BITS | y << _BITS | z


def _cells(keys: Tensor) -> Tensor:
    fields = torch.stack([keys >> 2 * _BITS, keys >> _BITS, keys], 1) & (1 << _BITS) - 1
    return fields - (1 << _BITS - 1)
