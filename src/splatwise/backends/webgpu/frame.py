"""Launches the compositor on buffers: `kernels/wgsl/blend.wgsl`, its backward pass and its sums."""

from collections.abc import Iterator, Sequence
from typing import Any

from splatwise.backends.webgpu.binning import TILE, DepthRange, Slab, SplatChunk, Window, slabs
from splatwise.backends.webgpu.buffers import ALIGNMENT, Buffer
from splatwise.backends.webgpu.device import Commands
from splatwise.backends.webgpu.shaders import LANES, Kernel, groups_for, kernel

SHAPE_WORDS = 8  # of a row's gradient, before those of its channels; see `gradients.wgsl`

_AT_ONCE = 4  # channels
_MOMENTS = 6  # in a slot
_SURFACE_PLANES = 4  # see `surface.wgsl`


def most_pixels(device: Commands, channels: int, surface: bool) -> int:
    """In a window whose buffers all fit."""
    pixels = device.limits.words // max(channels, 2 * _SURFACE_PLANES if surface else 2)
    return pixels // ALIGNMENT * ALIGNMENT


class Frame:
    """One window of one image, drawn from chunks that lie one behind another.

    If it takes several slabs, the backward pass lists each again, so that only one is ever held.
    With `surface`, `draw` also fills `distortion` and `median`, [H, W], from the last channel.
    """

    files = "blend.wgsl", "blend_backward.wgsl"  # the benchmark's baseline has others

    def __init__(
        self,
        device: Commands,
        chunks: Sequence[SplatChunk],
        window: Window,
        background: Sequence[float],  # a value for each channel
        surface: bool = False,
    ) -> None:
        self._device, self._chunks, self.window = device, chunks, window
        self._channels, self._background = len(background), background
        self._held = _AT_ONCE if self._channels >= _AT_ONCE else 3
        self.final_transmittances, self._ends = (
            device.empty(window.pixels),
            device.empty(window.pixels),
        )
        self._plane = -(-window.pixels // ALIGNMENT) * ALIGNMENT
        self._surface = device.empty(_SURFACE_PLANES * self._plane) if surface else None
        self._depth_ranges: list[DepthRange] = []
        self._only: Slab | None = None

    @property
    def distortion(self) -> Buffer:
        return self._surface_plane(0)

    @property
    def median(self) -> Buffer:
        return self._surface_plane(1)

    @property
    def listed(self) -> Buffer | None:
        """That of its slab, if it has only one."""
        return self._only.listed if self._only else None

    def draw(self) -> Buffer:
        """The image [H, W, D]. A pixel that stopped early leaves its transmittance negated."""
        device, chunks = self._device, self._chunks
        image = device.empty(self.window.pixels * self._channels)
        for index, chunk in enumerate(chunks):
            for slab in slabs(device, chunks, self.window, DepthRange(index, 0, len(chunk.order))):
                self._only = None if self._depth_ranges else slab
                self._depth_ranges.append(slab.depth_range)
                self.blend(slab, image)
        return image

    def blend(self, slab: Slab, image: Buffer) -> None:
        end = self._before(slab.depth_range) + slab.depth_range.size
        is_last = end == sum(len(chunk.order) for chunk in self._chunks)
        for first in self._first_channels():
            surface = self._surface is not None and first == 0
            self._device.run(
                self._kernel(self.files[0], "blend", SURFACE=surface),
                self.window.tiles,
                **self._tile_arguments(slab, first, surface),
                surface=self._surface if surface else None,
                background=self._background_from(first) if is_last else None,
                image=image,
                final_transmittances=self.final_transmittances,
            )

    def backward(
        self,
        d_image: Buffer,
        d_transmittances: Buffer | None,
        absgrad: bool,
        gradients: Sequence[Buffer],
        d_distortion: Buffer | None = None,
        d_median: Buffer | None = None,
    ) -> None:
        """Adds to each chunk's `gradients`.

        Without `d_transmittances`, those get just the gradient that comes through the background
        of the first four channels.
        """
        device, pixels = self._device, self.window.pixels
        measured = d_distortion is not None or d_median is not None
        if measured and self._surface is None:
            raise ValueError("this frame was drawn without its surface")
        manner = {"WIDE": self._channels > _AT_ONCE, "SUBGROUPS": device.limits.subgroups}
        trails = device.empty(2 * (_SURFACE_PLANES * self._plane if measured else pixels))
        device.run(
            self._kernel("gradients.wgsl", "start", VALUES=_MOMENTS + self._held),
            groups_for(pixels),
            count=pixels,
            channels=self._channels,
            background=self._background_from(0),
            final_transmittances=self.final_transmittances,
            d_image=d_image,
            d_transmittances=d_transmittances,
            surface=self._surface if measured else None,
            plane=self._plane if measured else None,
            d_distortion=d_distortion,
            d_median=d_median,
            trails=trails,
        )
        for slab in self._slabs_from_behind():
            chunk = self._chunks[slab.depth_range.chunk]
            for first in self._first_channels() if slab.total else ():
                surface = measured and first == 0
                values = _MOMENTS + 2 * absgrad + surface + self._held
                slot = {"VALUES": values, "ABSGRAD": absgrad, "SURFACE": surface}
                slots = device.zeros(slab.total * values)
                walk = self._kernel(self.files[1], "blend_backward", **slot, **manner)
                given = self._tile_arguments(slab, first, surface)
                device.run(
                    walk, self.window.tiles, **given, d_image=d_image, trails=trails, slots=slots
                )
                device.run(
                    self._kernel("gradients.wgsl", "collect", **slot),
                    groups_for(slab.depth_range.size),
                    first=slab.depth_range.first,
                    count=slab.depth_range.size,
                    channels=self._channels,
                    first_channel=first,
                    capacity=slab.total,
                    splats=chunk.splats,
                    order=chunk.order,
                    first_slots=slab.first_slots,
                    slots=slots,
                    gradients=gradients[slab.depth_range.chunk],
                )

    def _surface_plane(self, index: int) -> Buffer:
        if self._surface is None:
            raise ValueError("this frame was drawn without its surface")
        return self._surface[index * self._plane :][: self.window.pixels]

    def _slabs_from_behind(self) -> Iterator[Slab]:
        if self._only:
            yield self._only
            return
        for depth_range in reversed(self._depth_ranges):
            yield from reversed([*slabs(self._device, self._chunks, self.window, depth_range)])

    def _first_channels(self) -> Iterator[int]:
        return reversed(range(0, self._channels, _AT_ONCE))

    def _background_from(self, first: int) -> list[float]:
        return [*self._background[first : first + _AT_ONCE], 0, 0, 0][:_AT_ONCE]

    def _before(self, depth_range: DepthRange) -> int:
        return (
            sum(len(chunk.order) for chunk in self._chunks[: depth_range.chunk]) + depth_range.first
        )

    def _kernel(self, file: str, entry: str, **constants: int) -> Kernel:
        return kernel(file, entry, LANES=LANES, TILE=TILE, CHANNELS=self._held, **constants)

    def _tile_arguments(self, slab: Slab, first_channel: int, surface: bool) -> dict[str, Any]:
        chunk = self._chunks[slab.depth_range.chunk]
        return self.window.arguments | {
            "channels": self._channels,
            "first_channel": first_channel,
            "before": self._before(slab.depth_range),
            "splats": chunk.splats,
            "colors": chunk.colors,
            "pairs": slab.pairs,
            "spans": slab.spans,
            "ends": self._ends,
            "plane": self._plane if surface else None,
        }
