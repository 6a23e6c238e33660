"""Launches the compositor of `kernels/cpu/frame.h`, an image at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splatwise.backends.cpu.launch import Kernels, as_array, gradient_buffers
from splatwise.backends.interface import (
    PLANES,
    Footprint,
    Gradients,
    RasterInputs,
    RasterSettings,
    Stage,
    as_gradients,
)
from splatwise.backends.rows import Rows
from splatwise.core.buffers import empty, scratch

# A picture with more (splat, tile) pairs is drawn in parts. A pair takes 65 bytes with RGB.
MAX_PAIRS = 1 << 25

Arguments = dict[str, Any]

_PER_ROW = {"means2d", "shapes", "opacities", "colors", "depths", "radii", "only_tiles"}
_PER_ROW |= {f"d_{name}" for name in _PER_ROW} | {"absgrads"}
_SUMMED = _PER_ROW | {"d_backgrounds"}  # over the parts of a picture; other gradients are pixels'


def composite(kernels: Kernels, inputs: RasterInputs, raster: RasterSettings, rows: Rows) -> Stage:
    frames = _frames(kernels, inputs, raster, rows)
    planes = _planes(raster, rows.images, inputs.colors.shape[1])
    for frame in frames:
        frame.draw(frame.own(planes))

    def pullback(*d_planes: Tensor | None) -> Gradients:
        d_rays = [d if d is None else d.zero_() for d in gradient_buffers(inputs[5:])]
        d_inputs = [None if x is None else empty(*x.shape) for x in inputs[:5]] + d_rays
        if raster.footprint is Footprint.RAY:
            d_inputs[0] = None  # means2d only places the boxes
        absgrads = empty(len(rows), 2) if raster.absgrad else None
        gradients = as_gradients(
            PLANES[: len(d_planes)] + RasterInputs._fields, [*d_planes, *d_inputs]
        )
        for frame in frames:
            frame.backward(frame.own(gradients | {"absgrads": absgrads}))
        return *d_inputs, absgrads

    return list(planes.values()), pullback


def trace(
    kernels: Kernels,
    inputs: RasterInputs,
    raster: RasterSettings,
    rows: Rows,
    transmittances: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = torch.zeros(transmittances.shape, dtype=torch.int64)
    ids = [torch.empty(0, dtype=torch.int64)]
    for frame in _frames(kernels, inputs, raster, rows):
        frame.arguments |= frame.own({"transmittances": transmittances})
        frame.draw(frame.spare_planes())
        own_counts = counts[frame.image].view(-1)
        frame.retrace(cursors=own_counts, blend_count=0)
        ids.append(empty(int(own_counts.sum()), dtype=torch.int64))
        cursors = own_counts.cumsum(0) - own_counts
        frame.retrace(cursors=cursors, blends=ids[-1], blend_count=len(ids[-1]))
        ids[-1] += frame.span.start
    return torch.cat(ids), torch.repeat_interleave(counts.flatten())


class _Window(NamedTuple):
    """A rectangle of the compositor's tiles."""

    left: int
    top: int
    across: int
    down: int

    def halves(self) -> tuple["_Window", "_Window"]:
        left, top, across, down = self
        if down > 1:
            half = down // 2
            return _Window(left, top, across, half), _Window(left, top + half, across, down - half)
        half = across // 2
        return _Window(left, top, half, 1), _Window(left + half, top, across - half, 1)


class _Frame:
    """One image. If it has to be drawn in parts, each later pass draws those parts again."""

    def __init__(
        self,
        kernels: Kernels,
        inputs: RasterInputs,
        raster: RasterSettings,
        image: int,
        span: slice,
    ) -> None:
        self.image, self.span = image, span
        self._kernels, self._raster = kernels, raster
        self._family = _family(inputs, raster)
        self._whole = _Window(
            0, 0, -(-raster.width // kernels.tile_width), -(-raster.height // kernels.tile_height)
        )
        self._kept: Arguments | None = None
        self.arguments = self.own(vars(raster) | inputs._asdict())
        self.arguments |= {"count": span.stop - span.start, "channels": inputs.colors.shape[1]}

    def own(self, values: Arguments) -> Arguments:
        """This image's share of each tensor."""
        return {
            name: as_array(x)[self.span if name in _PER_ROW else self.image]
            if isinstance(x, Tensor)
            else x
            for name, x in values.items()
            if x is not None
        }

    def spare_planes(self) -> Arguments:
        return _planes(self._raster, 1, self.arguments["channels"])

    def draw(self, planes: Arguments) -> None:
        for part in self._draw(self._whole, planes):
            self._kept = part if (part["across"], part["down"]) == self._whole[2:] else None
        if not self._kept:
            self.arguments |= self.own(vars(self._raster.copied()))

    def backward(self, gradients: Arguments) -> None:
        slot_floats = self._size_of("slot")
        surface = "d_distortion" in gradients or "d_median" in gradients
        kernel = "blend_surface_backward" if surface else "blend_backward"
        for index, part in enumerate(self._parts()):
            more = {
                name: scratch(*x.shape)
                for name, x in gradients.items()
                if index and name in _SUMMED
            }
            total = part["total"]
            sums = {
                "slots": scratch(total, slot_floats),
                "filled": scratch(total, dtype=torch.bool),
            }
            self._run(kernel, part | sums | gradients | more)
            for name, share in more.items():
                gradients[name] += share

    def retrace(self, **arguments: object) -> None:
        for part in self._parts():
            self._run("trace", part | arguments)

    def _parts(self) -> Iterator[Arguments]:
        return iter([self._kept]) if self._kept else self._draw(self._whole, self.spare_planes())

    def _draw(self, window: _Window, planes: Arguments) -> Iterator[Arguments]:
        """Bin and blend a window, giving the kernels' state after each part of it."""
        tiles, count = window.across * window.down, self.arguments["count"]
        chunks, record_floats = torch.get_num_threads(), self._size_of("record")
        state = self.arguments | window._asdict()
        state |= {"record_floats": record_floats, "records": scratch(count, record_floats)}
        state |= {"chunks": chunks, "counts": scratch(chunks, tiles, dtype=torch.int32)}
        total = int(self._run("count_pairs", state))
        if total > MAX_PAIRS and tiles > 1:
            state.clear()
            for half in window.halves():
                yield from self._draw(half, planes)
            return

        tile_pixels = self._kernels.tile_height * self._kernels.tile_width
        surface = self._raster.surface
        state |= {
            "total": total,
            "pairs": scratch(total, 2, dtype=torch.int64),
            "first_pair": scratch(tiles + 1, dtype=torch.int32),
            "first_slot": scratch(count + 1, dtype=torch.int32),
            "blended": scratch(tiles, dtype=torch.int32),
            "tile_states": scratch(tiles, 2, tile_pixels),
            "surfaces": scratch(tiles, 4, tile_pixels) if surface else None,
        }
        self._kernels("place_pairs", **state)
        self._run("blend_surface" if surface else "blend", state | planes)
        yield state

    def _size_of(self, thing: str) -> int:
        return int(self._run(f"{thing}_floats", {"channels": self.arguments["channels"]}))

    def _run(self, kernel: str, arguments: Arguments) -> Any:
        return self._kernels(f"{self._family}_{kernel}", **arguments)


def _frames(
    kernels: Kernels, inputs: RasterInputs, raster: RasterSettings, rows: Rows
) -> list[_Frame]:
    return [_Frame(kernels, inputs, raster, image, span) for image, span in enumerate(rows.spans)]


def _planes(raster: RasterSettings, images: int, channels: int) -> dict[str, Tensor]:
    depths = [channels, 1, 1, 1] if raster.surface else [channels, 1]
    return {
        name: empty(images, raster.height, raster.width, depth)
        for name, depth in zip(PLANES, depths, strict=False)
    }


def _family(inputs: RasterInputs, raster: RasterSettings) -> str:
    """The footprint's name in `kernels/cpu/composite_*.cpp`."""
    name = raster.footprint.value
    if raster.footprint is Footprint.RAY:
        name = "fan" if inputs.origins is None else "field"
    if raster.hit_depth and raster.footprint is not Footprint.CONIC:
        name += "_hit"
    return f"{name}_absgrad" if raster.absgrad else name
