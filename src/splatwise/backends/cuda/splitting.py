"""Compositing: whole, or with too many (splat, tile) pairs a window of tiles at a time."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import torch
from torch import Tensor

from splatwise.backends.cuda.binning import TILE, CrowdedError
from splatwise.backends.cuda.compositing import MAX_CHANNELS, Frame, Reduction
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
    frame = _drawn(launch, inputs, raster, rows)

    def pullback(*d_planes: Tensor | None) -> Gradients:
        in_order = ordered or torch.are_deterministic_algorithms_enabled()
        return frame.backward(d_planes, REDUCTION, in_order)

    return frame.planes, pullback


def trace(
    launch: Launcher,
    inputs: RasterInputs,
    raster: RasterSettings,
    rows: Rows,
    transmittances: Tensor,
) -> tuple[Tensor, Tensor]:
    return _drawn(launch, inputs, raster, rows, transmittances).trace()


class SplitFrame:
    """Like a `Frame`. Each pass draws the parts again, so that only one is ever held."""

    def __init__(self, draw: Callable[..., Frame], raster: RasterSettings, rows: Rows) -> None:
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
                yield use(self._draw(window=half), inside)
                continue
            yield from self._each(half, use)


def _drawn(
    launch: Launcher,
    inputs: RasterInputs,
    raster: RasterSettings,
    rows: Rows,
    transmittances: Tensor | None = None,
) -> Frame | SplitFrame:
    """Whole, if it can be."""
    with suppress(CrowdedError):
        return Frame(launch, inputs, raster, rows, transmittances)
    draw = functools.partial(Frame, launch, inputs, raster.copied(), rows, transmittances)
    return SplitFrame(draw, raster, rows)
