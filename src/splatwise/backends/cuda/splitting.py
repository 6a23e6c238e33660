"""Compositing: whole, or with too many (splat, tile) pairs a window of tiles at a time."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import torch
from torch import Tensor

from splatwise.backends.cuda.binning import TILE, Bins, CrowdedError, pair_limit
from splatwise.backends.cuda.compositing import MAX_CHANNELS, Frame, Reduction, sums_of
from splatwise.backends.cuda.launch import Launcher
from splatwise.backends.interface import Gradients, RasterInputs, RasterSettings, Stage
from splatwise.backends.reference import ReferenceBackend
from splatwise.backends.rows import Rows
from splatwise.core.errors import FallbackWarning

REDUCTION = Reduction.FOLDING  # the others are there to be measured against

_Result = TypeVar("_Result")


def composite(
    launch: Launcher, inputs: RasterInputs, raster: RasterSettings, rows: Rows, ordered: bool
) -> Stage:
    """If `ordered`, or while torch is set to be deterministic, no float is added atomically."""
    if inputs.colors.shape[1] > MAX_CHANNELS:
        reason = f"the cuda back end draws at most {MAX_CHANNELS} channels"
        warnings.warn(f"{reason}; using the slow reference", FallbackWarning, stacklevel=1)
        return ReferenceBackend().composite(inputs, raster, rows)
    sums = sums_of(raster, inputs.colors.shape[1]) if in_order(ordered) else 0
    frame = _drawn(launch, inputs, raster, rows, sums)

    def pullback(*d_planes: Tensor | None) -> Gradients:
        return frame.backward(d_planes, REDUCTION, in_order(ordered))

    return frame.planes, pullback


def in_order(ordered: bool) -> bool:
    return ordered or torch.are_deterministic_algorithms_enabled()


def trace(
    launch: Launcher,
    inputs: RasterInputs,
    raster: RasterSettings,
    rows: Rows,
    transmittances: Tensor,
) -> tuple[Tensor, Tensor]:
    return _drawn(launch, inputs, raster, rows, 0, transmittances).trace()


class SplitFrame:
    """Like a `Frame`. Each pass draws the parts again, so that only one is ever held."""

    def __init__(self, draw: Callable[[range], Frame], raster: RasterSettings, rows: Rows) -> None:
        self._draw = draw
        across, down = -(-raster.width // TILE), -(-raster.height // TILE)
        self._whole = range(rows.images * down * across)
        tiles = torch.arange(len(self._whole), device=rows.device).view(-1, down, across, 1)
        spread = tiles.repeat_interleave(TILE, 1).repeat_interleave(TILE, 2)
        self._tiles = spread[:, : raster.height, : raster.width]  # of each pixel

    @property
    def planes(self) -> list[Tensor]:
        parts = self._each(self._whole, lambda frame, inside: (frame.planes, inside))
        planes, _ = next(parts)
        for drawn, inside in parts:
            planes = [new.where(inside, old) for new, old in zip(drawn, planes, strict=True)]
        return planes

    def backward(self, d_planes: Gradients, reduction: Reduction, ordered: bool) -> Gradients:
        def share(frame: Frame, inside: Tensor) -> Gradients:
            own = [d if d is None else d.where(inside, 0) for d in d_planes]
            return frame.backward(own, reduction, ordered)

        def add(sums: Gradients, more: Gradients) -> Gradients:
            return [a if a is None or b is None else a + b for a, b in zip(sums, more, strict=True)]

        return functools.reduce(add, self._each(self._whole, share))

    def trace(self) -> tuple[Tensor, Tensor]:
        parts = self._each(self._whole, lambda frame, _: frame.trace())
        rows, pixels = map(torch.cat, zip(*parts, strict=True))
        pixels, order = pixels.sort(stable=True)
        return rows[order], pixels

    def _each(self, window: range, use: Callable[[Frame, Tensor], _Result]) -> Iterator[_Result]:
        """What `use` makes of each part of a crowded window, given which pixels are its own."""
        for half in window[: len(window) // 2], window[len(window) // 2 :]:
            inside = (self._tiles >= half.start) & (self._tiles < half.stop)
            with suppress(CrowdedError):
                yield use(self._draw(half), inside)
                continue
            yield from self._each(half, use)


def _drawn(
    launch: Launcher,
    inputs: RasterInputs,
    raster: RasterSettings,
    rows: Rows,
    sums: int,  # floats in each pair's slot
    transmittances: Tensor | None = None,
) -> Frame | SplitFrame:
    """Whole, if it can be."""
    limit = pair_limit(launch.device, sums)

    def draw(raster: RasterSettings, window: range | None = None) -> Frame:
        bins = Bins(launch, inputs, raster, rows, limit, window)
        return Frame(launch, inputs, raster, bins, transmittances)

    with suppress(CrowdedError):
        return draw(raster)
    return SplitFrame(functools.partial(draw, raster.copied()), raster, rows)
