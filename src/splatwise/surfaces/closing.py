"""Closing a surface by diffusion (Davis et al., 2002).

A coarse field over the whole box knows the space that the photos show to be empty. Where they
show nothing, it is continued smoothly from around, which spans each hole like a soap film.
"""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates
from torch import Tensor
from torch.nn.functional import avg_pool3d, interpolate, pad

from splatwise.backends.cpu.fusion import BLOCK
from splatwise.core.similarity import Array, Similarity
from splatwise.surfaces.marching import Field
from splatwise.surfaces.volume import CHUNK, TRUNCATION, Volume, dense

_MOST_VOXELS = 160**3
_MARGIN = 2  # coarse voxels round the box, which are outside whatever the photos say
_SWEEPS = 30  # at each level; the coarser ones have done the rest
_SURE = 3.0  # the weight from which the fine field counts alone


class Filler:
    """The coarse field round the box from `low` to `high`, in the voxels of `fine`."""

    def __init__(self, fine: Volume, low: Array, high: Array) -> None:
        self._fine, self._low, self._high = fine, low, high
        self._step = max(float(np.prod(high - low) / _MOST_VOXELS) ** (1 / 3), 2)
        self._start = low - _MARGIN * self._step
        x, y, z = np.ceil(((high - low) / self._step + 2 * _MARGIN + 1) / BLOCK).astype(int)
        self._counts = int(x), int(y), int(z)
        grid = Similarity(fine.grid.scale * self._step, fine.grid.rotation, fine.grid(self._start))
        blocks = torch.cartesian_prod(*map(torch.arange, self._counts))
        self.coarse = Volume(grid, blocks.int().contiguous())

    def chunks(self, outside: Callable[[Array], Array] | None) -> Iterator[Field]:
        """Once `coarse` has been fused. `outside` gives the voxels [..., 3] a least distance."""
        filled, own = self._filled(), set(self._fine.chunks())
        first, last = (np.floor(x / CHUNK).astype(int) for x in (self._low - 2, self._high + 2))
        offsets = np.moveaxis(np.indices([CHUNK + 1] * 3, np.float64), 0, -1)
        for x, y, z in product(*map(range, first, last + 1)):
            places = offsets + np.multiply((x, y, z), CHUNK)
            near = own.intersection(product((x, x + 1), (y, y + 1), (z, z + 1)))
            if not near and self._around(filled, places).min() > 0:
                continue
            at = np.moveaxis((places - self._start) / self._step, -1, 0)
            guesses = map_coordinates(filled, at, order=1, mode="nearest") * self._step
            distances, weights = self._fine.chunk((x, y, z))
            trust = np.minimum(weights / _SURE, 1)
            distances = trust * distances + (1 - trust) * guesses.clip(-1, 1)
            beyond = np.maximum(self._low - places, places - self._high).max(axis=-1)
            beyond = np.maximum(beyond, outside(places)) if outside else beyond
            yield (x, y, z), np.maximum(distances, beyond / TRUNCATION).astype(np.float32), None

    def _around(self, filled: NDArray[np.float32], places: Array) -> NDArray[np.float32]:
        """The part of the coarse field that a chunk is sampled from."""
        first, last = ((places[i, i, i] - self._start) / self._step for i in (0, -1))
        first = np.floor(first).astype(int).clip(0, np.subtract(filled.shape, 1))
        return filled[*map(slice, first, np.maximum(np.ceil(last).astype(int), first) + 1)]

    def _filled(self) -> NDArray[np.float32]:
        tables = self.coarse.sums, self.coarse.weights
        sums, weights = (torch.from_numpy(dense(x.numpy(), self._counts)) for x in tables)
        return _diffused(sums / weights.clamp(min=1e-6), (weights / _SURE).clamp(max=1)).numpy()


def _diffused(values: Tensor, trust: Tensor) -> Tensor:
    """Laplace's equation where `trust` is 0, from a solution at half the size."""
    field = values
    if min(values.shape) > 4:
        sums, shares = avg_pool3d(torch.stack([values * trust, trust]), 2, ceil_mode=True)
        rough = _diffused(sums / shares.clamp(min=1e-6), (2 * shares).clamp(max=1))
        field = interpolate(rough[None, None], values.shape, mode="trilinear")[0, 0]
    for _ in range(_SWEEPS):
        p = pad(field[None], (1,) * 6, "replicate")[0]
        around = p[2:, 1:-1, 1:-1] + p[:-2, 1:-1, 1:-1] + p[1:-1, 2:, 1:-1] + p[1:-1, :-2, 1:-1]
        field = ((around + p[1:-1, 1:-1, 2:] + p[1:-1, 1:-1, :-2] + field) / 7).lerp(values, trust)
    return field
