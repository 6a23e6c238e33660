"""Compositing from a caller's own lists of splats for each tile.

Each entry of a list becomes a row that is confined to its tile. The rows keep the lists' order,
so the back ends' one compositor draws them as it draws anything else.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from splatwise.backends.interface import Backend, Footprint, RasterInputs, RasterSettings
from splatwise.backends.rows import Rows
from splatwise.ops import stages
from splatwise.ops.checks import ArgumentChecker, side
from splatwise.ops.conics import factors_of


class TileLists:
    def __init__(
        self,
        checker: ArgumentChecker,
        size: tuple[int, int, int],  # the image's width and height, and a tile's
        isect_offsets: Tensor,
        flatten_ids: Tensor,
        each: torch.Size,  # the shape of one value per splat
        packed: bool = False,
    ) -> None:
        width, height, tile_size = map(side, ("image_width", "image_height", "tile_size"), size)
        self._checker = checker
        self.ids = checker.indices("flatten_ids", flatten_ids, each.numel(), ("pairs",))
        # As in gsplat, the images' own axes may have been flattened into one.
        shapes = [(*each[:-1], "down", "across"), (each[:-1].numel(), "down", "across")]
        if packed:
            shapes = [(*getattr(isect_offsets, "shape", ())[:-2], "down", "across")]
        offsets = checker.indices("isect_offsets", isect_offsets, len(self.ids) + 1, *shapes)
        self._grid = offsets.shape
        self.images = offsets.shape[:-2] if packed else each[:-1]
        down, across = offsets.shape[-2:]
        if across * tile_size < width or down * tile_size < height:
            raise ValueError(
                f"isect_offsets has {across}x{down} tiles of {tile_size} pixels; "
                f"expected enough for {width}x{height}"
            )

        offsets = offsets.flatten()
        counts = offsets.diff(append=offsets.new_tensor([len(self.ids)]))
        if (counts < 0).any():
            raise ValueError("isect_offsets decreases; expected the result of isect_offset_encode")
        self._tiles = torch.repeat_interleave(counts)
        self.ids = self.ids[len(self.ids) - len(self._tiles) :]
        self._raster = RasterSettings(width, height, tile_size, torch.empty(0))
        columns, lines = self._raster.grid
        if (columns, lines) != (across, down):  # leave out the tiles beyond the image
            self._keep((self._tiles % across < columns) & (self._tiles // across % down < lines))

    def keep_tiles(self, masks: Tensor | None) -> None:
        if masks is not None:
            masks = self._checker.flags(
                "masks", masks, self._grid, (*self.images, *self._grid[-2:])
            )
            self._keep(masks.flatten()[self._tiles])

    def keep_range(self, start: int, end: int) -> None:
        """Of each list, the steps from `start` to before `end`; a step is tile_size^2 entries."""
        firsts = torch.searchsorted(self._tiles, self._tiles)
        places = torch.arange(len(self.ids), device=self.ids.device) - firsts
        steps = places // self._raster.tile_size**2
        self._keep((steps >= start) & (steps < end))

    def composite(
        self,
        backend: Backend,
        inputs: RasterInputs,  # a row for each splat, with a caller's conics in place of factors
        footprint: Footprint,
        absgrad_owner: Tensor | None = None,
        surface: bool = False,
    ) -> Sequence[Tensor]:
        listed, raster, rows = self._listed(inputs, footprint)

        def leave(absgrads: Tensor) -> None:
            assert absgrad_owner is not None
            total = absgrads.new_zeros(splats, 2).index_add_(0, ids, absgrads)
            stages.leave_absgrad(absgrad_owner, total)

        ids, splats = self.ids, len(inputs.means2d)
        raster = replace(raster, absgrad=absgrad_owner is not None, surface=surface)
        planes = stages.composite(backend, listed, raster, rows, leave)
        return [plane.view(*self.images, *plane.shape[1:]) for plane in planes]

    def trace(
        self, backend: Backend, inputs: RasterInputs, footprint: Footprint, transmittances: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each blend's splat, pixel and image."""
        size = (self._raster.height, self._raster.width)
        transmittance = self._checker.floats(
            "transmittances", transmittances, (*self.images, *size)
        )
        entries, places = backend.trace(
            *self._listed(inputs, footprint), transmittance.view(-1, *size)
        )
        return self.ids[entries], places % (size[0] * size[1]), places // (size[0] * size[1])

    def _keep(self, kept: Tensor) -> None:
        self.ids, self._tiles = self.ids[kept], self._tiles[kept]

    def _listed(
        self, inputs: RasterInputs, footprint: Footprint
    ) -> tuple[RasterInputs, RasterSettings, Rows]:
        down, across = self._grid[-2:]
        grid = torch.cartesian_prod(torch.arange(down), torch.arange(across)).flip(-1).int()
        only_tiles = (
            grid.repeat(self.images.numel(), 1).to(self.ids.device).index_select(0, self._tiles)
        )
        first_tiles = torch.arange(self.images.numel() + 1, device=self.ids.device) * (
            down * across
        )
        counts = torch.searchsorted(self._tiles, first_tiles).diff().tolist()
        if footprint is Footprint.CONIC:
            inputs = inputs._replace(shapes=factors_of(inputs.shapes))
        means2d, shapes, opacities, colors = (x.index_select(0, self.ids) for x in inputs[:4])
        raster = replace(
            self._raster,
            depths=torch.zeros_like(opacities),
            only_tiles=only_tiles,
            footprint=footprint,
        )
        listed = RasterInputs(means2d, shapes, opacities, colors, *inputs[4:])
        return listed, raster, Rows.listed(counts, self.ids.device)
