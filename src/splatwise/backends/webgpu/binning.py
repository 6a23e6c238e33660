"""Launches `kernels/wgsl/bin.wgsl`: from splats to each tile's list of them, a slab at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Commands
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.sorting import prefix_sum, sort

TILE = 16
SPLAT_WORDS = 8
SLOT_WORDS = 13  # at most
# In a slab. That bounds the memory, and how long a dispatch can keep a GPU from its display.
MAX_PAIRS = 1 << 24

_BIN, _DELIMIT = (kernel("bin.wgsl", x, LANES=LANES, TILE=TILE) for x in ("bin", "delimit"))


class SplatChunk(NamedTuple):
    """As many rows as fit in a buffer, ready to be drawn."""

    splats: Buffer
    colors: Buffer
    order: Buffer  # the rows by depth


class Window(NamedTuple):
    """A rectangle of an image. It starts at a tile's corner."""

    left: int
    top: int
    width: int
    height: int

    @property
    def tiles(self) -> int:
        return -(-self.width // TILE) * -(-self.height // TILE)

    @property
    def pixels(self) -> int:
        return self.width * self.height

    @property
    def arguments(self) -> dict[str, tuple[int, int]]:
        return {"origin": (self.left, self.top), "size": (self.width, self.height)}


class DepthRange(NamedTuple):
    """Consecutive splats of one deck, in order of depth."""

    chunk: int
    first: int
    size: int


class Slab(NamedTuple):
    """The lists of a cut's splats."""

    depth_range: DepthRange
    total: int  # slots
    first_slots: Buffer  # by rank
    pairs: Buffer
    spans: Buffer  # by tile
    listed: Buffer  # the pairs in those, which are none if they did not fit, and then all the pairs


def pair_limit(device: Commands) -> int:
    return min(MAX_PAIRS, device.limits.words // SLOT_WORDS)


def slabs(
    device: Commands, chunks: Sequence[SplatChunk], window: Window, depth_range: DepthRange
) -> Iterator[Slab]:
    """A cut's slabs from the front: itself, or those of its halves if it has too many pairs."""
    chunk, groups = chunks[depth_range.chunk], groups_for(depth_range.size)
    given = {
        "first": depth_range.first,
        "count": depth_range.size,
        "splats": chunk.splats,
        "order": chunk.order,
    }

    def run(capacity: int | None, **buffers: Buffer) -> None:
        # Counting and listing are one pipeline, so each is given stand-ins for the other's buffers.
        names = "first_slots", "counts", "slot_tiles", "slot_rows", "listed"
        buffers = {name: buffers[name] if name in buffers else device.empty(0) for name in names}
        manner = {"listing": capacity is not None, "capacity": capacity}
        device.run(_BIN, groups, **window.arguments, **given, **buffers, **manner)

    counts = device.empty(depth_range.size)
    run(None, counts=counts)
    first_slots = prefix_sum(device, counts)
    total = device.room_for(first_slots[-1:])
    if total > pair_limit(device) and depth_range.size > 1:
        half = depth_range.size // 2
        yield from slabs(device, chunks, window, depth_range._replace(size=half))
        yield from slabs(
            device,
            chunks,
            window,
            DepthRange(depth_range.chunk, depth_range.first + half, depth_range.size - half),
        )
        return

    slot_tiles, slot_rows, listed = device.empty(total), device.empty(total), device.empty(2)
    run(total, first_slots=first_slots, slot_tiles=slot_tiles, slot_rows=slot_rows, listed=listed)
    tiles, slots = sort(device, slot_tiles, (window.tiles - 1).bit_length(), used=listed)
    pairs, spans = device.empty(2 * total), device.zeros(2 * window.tiles)
    lists = {"sorted_tiles": tiles, "sorted_slots": slots, "pairs": pairs, "spans": spans}
    device.run(_DELIMIT, groups_for(total), listed=listed, slot_rows=slot_rows, **lists)
    yield Slab(depth_range, total, first_slots, pairs, spans, listed)
