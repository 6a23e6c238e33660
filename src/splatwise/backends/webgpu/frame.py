"""Launches the compositor on buffers: `kernels/wgsl/blend.wgsl`, its backward pass and its sums."""

from collections.abc import Iterator, Sequence
from typing import Any

from splatwise.backends.webgpu.binning import TILE, DepthRange, Slab, SplatChunk, Window, slabs
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.shaders import LANES, Kernel, groups_for, kernel

SHAPE_WORDS = 8  # of a row's gradient, before those of its channels; see `gradients.wgsl`

_AT_ONCE = 4  # channels
_MOMENTS = 6  # in a slot


class Frame:
    """One window of one image, drawn from decks that lie one behind another.

    If it takes several slabs, the backward pass lists each again, so that only one is ever held.
    """

    files = "blend.wgsl", "blend_backward.wgsl"  # the benchmark's baseline has others

    def __init__(
        self,
        device: Device,
        chunks: Sequence[SplatChunk],
        window: Window,
        background: Sequence[float],  # a value for each channel
    ) -> None:
        self._device, self._chunks, self.window = device, chunks, window
        self._channels, self._background = len(background), background
        self._held = _AT_ONCE if self._channels >= _AT_ONCE else 3
        self.final_transmittances, self._ends = (
            device.empty(window.pixels),
            device.empty(window.pixels),
        )
        self._depth_ranges: list[DepthRange] = []
        self._only: Slab | None = None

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
            self._device.run(
                self._kernel(self.files[0], "blend"),
                self.window.tiles,
                **self._tile_arguments(slab, first),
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
    ) -> None:
        """Adds to each deck's `gradients`.

        Without `d_transmittances`, for four channels or fewer, they get just the gradient that
        comes through the background.
        """
        device, pixels = self._device, self.window.pixels
        values = _MOMENTS + 2 * absgrad + self._held
        slot = {"VALUES": values, "ABSGRAD": absgrad}
        manner = {"WIDE": self._channels > _AT_ONCE, "SUBGROUPS": device.limits.subgroups}
        walk = self._kernel(self.files[1], "blend_backward", **slot, **manner)
        trails = device.empty(2 * pixels)
        device.run(
            self._kernel("gradients.wgsl", "start", VALUES=_MOMENTS + self._held),
            groups_for(pixels),
            count=pixels,
            channels=self._channels,
            background=self._background_from(0),
            final_transmittances=self.final_transmittances,
            d_image=d_image,
            d_transmittances=d_transmittances,
            trails=trails,
        )
        for slab in self._slabs_from_behind():
            chunk = self._chunks[slab.depth_range.chunk]
            for first in self._first_channels() if slab.total else ():
                slots = device.zeros(slab.total * values)
                given = self._tile_arguments(slab, first)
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
                    splats=chunk.splats,
                    order=chunk.order,
                    first_slots=slab.first_slots,
                    slots=slots,
                    gradients=gradients[slab.depth_range.chunk],
                )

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

    def _tile_arguments(self, slab: Slab, first_channel: int) -> dict[str, Any]:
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
        }
