"""Launches `Pack` and `Bin` of `kernels/cuda/bin.h`, and sorts the (splat, tile) pairs.

Splats are sorted by depth before they are listed, so the many pairs need only a stable sort by
tile: two radix passes at 1080p, where keys of tile and depth would take six.

The lists' length has to be known on the host, which is a render's one wait for the device. Packed
rows have had that wait already, and it brought a bound. The slots left over then belong to a tile
after the last, which nothing draws.
"""

import torch
from torch import Tensor

from splatwise.backends.cuda.launch import Arguments, Launcher, blocks_for, variant
from splatwise.backends.interface import Footprint, RasterInputs, RasterSettings
from splatwise.backends.rows import Rows

MAX_PAIRS = 2**28  # or 8 GB; a picture with more is drawn in parts
_MAX_SHORT = 2**15 - 1
_LARGEST_BOUND = 2**26  # pairs, or 2 GB; beyond it, spare slots cost far more than a wait

# As in `kernels/cuda`.
TILE = 16
_MOST_HELD_CHANNELS = 8
_PACKED_FLOATS = {"Conic": 5, "Surfel": 12, "Fan": 10, "Field": 12}


class CrowdedError(Exception):
    """A window of several tiles has more than MAX_PAIRS pairs."""


class Bins:
    """The records of all the images' splats, and their list for each tile in a window."""

    def __init__(
        self,
        launch: Launcher,
        inputs: RasterInputs,
        raster: RasterSettings,
        rows: Rows,
        window: range | None,
    ) -> None:
        self._launch = launch
        self.count, self.channels = inputs.colors.shape
        self.family = _family(inputs, raster)
        self.footprint = variant(self.family, raster.hit_depth and self.family != "Conic")
        self.held = self.channels if self.channels <= _MOST_HELD_CHANNELS else 0
        self.across, self.down = -(-raster.width // TILE), -(-raster.height // TILE)
        self.tiles = rows.images * self.across * self.down
        self._window = window or range(self.tiles)

        self.records = self._pack(inputs, raster)
        self.order = raster.depths.argsort(stable=True)
        self.slot_ends, slot_tiles, self.slot_rows = self._list(rows, _bound(raster, rows))
        sorted_tiles, self.slots = slot_tiles.sort(stable=True)
        every_tile = torch.arange(self.tiles + 1, dtype=slot_tiles.dtype, device=launch.device)
        self.first_pair = torch.searchsorted(sorted_tiles, every_tile, out_int32=True)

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

    def _list(self, rows: Rows, bound: int | None) -> tuple[Tensor, Tensor, Tensor]:
        """Where each splat's slots end, then each slot's tile and row."""
        launch = self._launch
        key, dtype = ("short", torch.int16) if self.tiles <= _MAX_SHORT else ("int", torch.int32)
        counts = launch.empty(self.count, dtype=torch.int32)

        def run(ends: Tensor | None, slot_tiles: Tensor | None, slot_rows: Tensor | None) -> None:
            launch(
                *("bin", variant("Bin", self.footprint, self.held, key), blocks_for(self.count)),
                count=self.count,
                across=self.across,
                down=self.down,
                first_tile=self._window.start,
                end_tile=self._window.stop,
                images=rows.images,
                starts=rows.device_starts,
                records=self.records,
                order=self.order,
                counts=counts,
                slot_ends=ends,
                slot_tiles=slot_tiles,
                slot_rows=slot_rows,
            )

        run(None, None, None)
        ends = counts.cumsum(0)
        slots = int(ends[-1:].sum()) if bound is None else bound
        if slots > MAX_PAIRS and len(self._window) > 1:
            raise CrowdedError
        listed = launch.empty(slots, dtype=dtype), launch.empty(slots, dtype=torch.int32)
        if bound is not None:
            listed[0].fill_(self.tiles)
        run(ends, *listed)
        return ends, *listed


def _bound(raster: RasterSettings, rows: Rows) -> int | None:
    """It holds only if the caller's tiles, to which boxes are widened, lie within ours."""
    if rows.most_pairs is None or rows.most_pairs > _LARGEST_BOUND or TILE % raster.tile_size:
        return None
    return rows.most_pairs


def _family(inputs: RasterInputs, raster: RasterSettings) -> str:
    """The footprint's name in `kernels/cuda/footprints`."""
    if raster.footprint is Footprint.RAY:
        return "Fan" if inputs.origins is None else "Field"
    return "Conic" if raster.footprint is Footprint.CONIC else "Surfel"
