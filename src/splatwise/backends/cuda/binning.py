"""Launches `Pack`, `Bin` and `Delimit` of `kernels/cuda/bin.h`, and sorts the (splat, tile) pairs.

Splats are sorted by depth before they are listed, so the many pairs need only a stable sort by
tile: two radix passes at 1080p, where keys of tile and depth would take six.

The lists' length has to be known on the host, which is a render's one wait for the device. Packed
rows have had that wait already, and it brought a bound; a queued step of training gives a capacity.
The slots left over then belong to a tile after the last, which nothing draws.

A caller's own lists are in drawing order already. On tiles of our size they are drawn as they are.
"""

import math

import torch
from torch import Tensor

from splatwise.backends.cuda.launch import Arguments, Launcher, blocks_for, row_starts, variant
from splatwise.backends.interface import Footprint, RasterInputs, RasterSettings
from splatwise.backends.rows import Rows
from splatwise.core.memory import device_memory

MAX_PAIRS = 2**28  # whatever the memory; a picture with more is drawn in parts
PAIR_BYTES = 36  # its tile and its row, and what sorting them takes
_SHARE_OF_MEMORY = 1 / 3  # for the pairs of one part
_KEYS = {torch.int16: "short", torch.int32: "int"}  # the types of a tile's index
_MAX_SHORT = 2**15 - 1
_LARGEST_BOUND = 2**26  # pairs, or 2 GB; beyond it, spare slots cost far more than a wait

# As in `kernels/cuda`.
TILE = 16
_MOST_HELD_CHANNELS = 8
_PACKED_FLOATS = {"Conic": 5, "Surfel": 12, "Fan": 10, "Field": 12}


class CrowdedError(Exception):
    """A window of several tiles has more pairs than its limit."""


def pair_limit(device: torch.device, sums: int) -> int:
    """The most in one part, if each also has a slot of so many floats for the fixed order."""
    return min(MAX_PAIRS, int(_SHARE_OF_MEMORY * device_memory(device)) // (PAIR_BYTES + 4 * sums))


class Bins:
    """The records of all the images' splats, and their list for each tile in a window."""

    def __init__(
        self,
        launch: Launcher,
        inputs: RasterInputs,
        raster: RasterSettings,
        rows: Rows,
        limit: int,  # of the pairs
        window: range | None = None,
        capacity: int | None = None,  # slots; with more pairs than this, none is listed
    ) -> None:
        self._launch, self._limit = launch, limit
        self.count, self.channels = inputs.colors.shape
        self.family = _family(inputs, raster)
        self.footprint = variant(self.family, raster.hit_depth and self.family != "Conic")
        self.held = self.channels if self.channels <= _MOST_HELD_CHANNELS else 0
        self.across, self.down = -(-raster.width // TILE), -(-raster.height // TILE)
        self.images, self.tiles = rows.images, rows.images * self.across * self.down
        self._window = window or range(self.tiles)

        self.records = self._pack(inputs, raster)
        if rows.tile_starts is None:
            _, self.order = self._sorted(raster.depths)
        else:  # a row for each entry of a caller's lists
            self.order = torch.arange(self.count, device=launch.device)
            if raster.tile_size == TILE and window is None and self.count <= limit:
                self.slots, self.slot_rows = self.order, self.order.int()
                self.slot_ends, self.first_pair = self.order + 1, rows.tile_starts.int()
                return
        capacity = capacity or _bound(raster, rows, limit)
        self.slot_ends, slot_tiles, self.slot_rows = self._list(rows, capacity)
        tiles, self.slots = self._sorted(slot_tiles)
        self.first_pair = self._delimited(tiles)

    def arguments(self) -> Arguments:
        """What a `Frame` reads of them."""
        names = "across", "down", "records", "first_pair", "slots", "slot_rows"
        return {name: getattr(self, name) for name in names}

    def _pack(self, inputs: RasterInputs, raster: RasterSettings) -> Tensor:
        floats = _PACKED_FLOATS[self.family] + max(self.held, 1) + 3
        records = self._launch.empty(self.count, -(-floats // 4) * 4)
        self._launch(
            *("bin", variant("Pack", self.footprint, self.held), blocks_for(self.count)),
            **dict(zip(RasterInputs._fields[:4], inputs, strict=False)),
            count=self.count,
            channels=self.channels,
            width=raster.width,
            height=raster.height,
            tile_size=raster.tile_size,
            radii=raster.radii,
            only_tiles=raster.only_tiles,
            records=records,
        )
        return records

    def _sorted(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        launch, count = self._launch, keys.shape[0]
        out = launch.empty(count, dtype=keys.dtype), launch.empty(count, dtype=torch.int64)
        launch.call(torch.sort, keys, stable=True, out=out)
        return out

    def _delimited(self, sorted_tiles: Tensor) -> Tensor:
        first_pair = self._launch.empty(self.tiles + 1, dtype=torch.int32)
        self._launch(
            *("bin", variant("Delimit", _KEYS[sorted_tiles.dtype]), blocks_for(self.tiles + 1)),
            count=sorted_tiles.shape[0],
            tiles=self.tiles,
            sorted_tiles=sorted_tiles,
            first_pair=first_pair,
        )
        return first_pair

    def _list(self, rows: Rows, capacity: int | None) -> tuple[Tensor, Tensor, Tensor]:
        """Where each splat's slots end, then each slot's tile and row."""
        launch = self._launch
        dtype = torch.int16 if self.tiles <= _MAX_SHORT else torch.int32
        kernel = variant("Bin", self.footprint, self.held, _KEYS[dtype])
        counts = launch.empty(self.count, dtype=torch.int32)

        def run(ends: Tensor | None, slot_tiles: Tensor | None, slot_rows: Tensor | None) -> None:
            launch(
                *("bin", kernel, blocks_for(self.count)),
                count=self.count,
                across=self.across,
                down=self.down,
                first_tile=self._window.start,
                end_tile=self._window.stop,
                images=rows.images,
                starts=row_starts(rows),
                records=self.records,
                order=self.order,
                counts=counts,
                slot_ends=ends,
                capacity=capacity or 0,
                slot_tiles=slot_tiles,
                slot_rows=slot_rows,
            )

        run(None, None, None)
        ends = launch.empty(self.count, dtype=torch.int64)
        launch.call(torch.cumsum, counts, 0, out=ends)
        if capacity is None:
            capacity = int(ends[-1]) if self.count else 0
        if capacity > self._limit and len(self._window) > 1:
            raise CrowdedError
        listed = launch.empty(capacity, dtype=dtype), launch.empty(capacity, dtype=torch.int32)
        run(ends, *listed)
        return ends, *listed


def _bound(raster: RasterSettings, rows: Rows, limit: int) -> int | None:
    """Of the pairs, if one is known without a wait."""
    # How many of our tiles one of the caller's can meet, along each axis.
    met = -(-(TILE - math.gcd(TILE, raster.tile_size) + raster.tile_size) // TILE)
    bound = rows.most_pairs if met == 1 else None  # as boxes are widened to the caller's tiles
    if raster.only_tiles is not None:
        bound = len(rows) * met**2
    return bound if bound is not None and bound <= min(limit, _LARGEST_BOUND) else None


def _family(inputs: RasterInputs, raster: RasterSettings) -> str:
    """The footprint's name in `kernels/cuda/footprints`."""
    if raster.footprint is Footprint.RAY:
        return "Fan" if inputs.origins is None else "Field"
    return "Conic" if raster.footprint is Footprint.CONIC else "Surfel"
