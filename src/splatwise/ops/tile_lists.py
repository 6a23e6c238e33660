"""Compositing from a caller's own lists of splats for each tile.

Each entry of a list becomes a row that is confined to its tile. The rows keep the lists' order,
so the back ends' one compositor draws them as it draws anything else.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.backends.interface import Backend, Footprint, RasterInputs, RasterSettings
from splatwise.backends.rows import Rows
from splatwise.ops import stages
from splatwise.ops.checks import ArgumentChecker, check_span, extremes, side
from splatwise.ops.conics import factors_of


class TileLists:
    """Checking the lists and counting their entries take one wait for the device."""

    def __init__(
        self,
        checker: ArgumentChecker,
        size: tuple[int, int, int],  # the image's width and height, and a tile's
        isect_offsets: Tensor,
        flatten_ids: Tensor,
        each: torch.Size,  # the shape of one value per splat
        packed: bool = False,
        masks: Tensor | None = None,  # the tiles to keep
        steps: range | None = None,  # of each list, to keep; a step is tile_size^2 entries
    ) -> None:
        width, height, tile_size = map(side, ("image_width", "image_height", "tile_size"), size)
        self._checker = checker
        self._raster = RasterSettings(width, height, tile_size, torch.empty(0))
        ids = checker.integers("flatten_ids", flatten_ids, ("pairs",))
        # As in gsplat, the images' own axes may have been flattened into one.
        shapes = [(*each[:-1], "down", "across"), (each[:-1].numel(), "down", "across")]
        if packed:
            shapes = [(*getattr(isect_offsets, "shape", ())[:-2], "down", "across")]
        offsets = checker.integers("isect_offsets", isect_offsets, *shapes).long()
        self.images = offsets.shape[:-2] if packed else each[:-1]
        (down, across), (columns, lines) = offsets.shape[-2:], self._raster.grid
        if across < columns or down < lines:
            raise ValueError(
                f"isect_offsets has {across}x{down} tiles of {tile_size} pixels; "
                f"expected enough for {width}x{height}"
            )

        starts = offsets.view(-1, down, across)
        counts = lengths = pad(starts.flatten(), (0, 1), value=len(ids)).diff().view_as(starts)
        if masks is not None:
            masks = checker.flags("masks", masks, offsets.shape, (*self.images, down, across))
            counts = counts * masks.view_as(counts)
        if steps is not None:
            first, end = (min(x * tile_size**2, len(ids)) for x in (steps.start, steps.stop))
            starts, counts = starts + first, (counts.clamp(max=end) - first).clamp(min=0)
        starts, counts = (x[:, :lines, :columns] for x in (starts, counts))  # within the image

        id_span, offset_span, length_span, totals = _read(
            extremes(ids), extremes(offsets), extremes(lengths), counts.sum((1, 2))
        )
        check_span("flatten_ids", id_span, each.numel())
        check_span("isect_offsets", offset_span, len(ids) + 1)
        if min(length_span, default=0) < 0:
            raise ValueError("isect_offsets decreases; expected the result of isect_offset_encode")

        counts = counts.flatten()
        first_rows = pad(counts.cumsum(0), (1, 0))
        self._rows = Rows.listed(totals, ids.device, first_rows)
        self._tiles = torch.repeat_interleave(counts, output_size=len(self._rows))
        if len(self._rows) < len(ids):
            skipped = (starts.flatten() - first_rows[:-1])[self._tiles]
            ids = ids[torch.arange(len(skipped), device=ids.device) + skipped]
        self.ids = ids.long()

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

    def _listed(
        self, inputs: RasterInputs, footprint: Footprint
    ) -> tuple[RasterInputs, RasterSettings, Rows]:
        across, down = self._raster.grid
        tiles = torch.arange(self._rows.images * down * across, device=self.ids.device)
        places = torch.stack([tiles % across, tiles // across % down], 1).int()
        if footprint is Footprint.CONIC:
            inputs = inputs._replace(shapes=factors_of(inputs.shapes))
        means2d, shapes, opacities, colors = (x.index_select(0, self.ids) for x in inputs[:4])
        raster = replace(
            self._raster,
            depths=torch.zeros_like(opacities),
            only_tiles=places.index_select(0, self._tiles),
            footprint=footprint,
        )
        return RasterInputs(means2d, shapes, opacities, colors, *inputs[4:]), raster, self._rows


def _read(*vectors: Tensor) -> list[list[int]]:
    """Their numbers, after one wait."""
    numbers = iter(torch.cat(vectors).tolist())
    return [[*islice(numbers, len(x))] for x in vectors]
