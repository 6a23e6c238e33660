"""Putting rows in another order. Launches `kernels/wgsl/gather.wgsl` and `morton.wgsl`."""

from collections.abc import Sequence

from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.sorting import sort

_GATHER = kernel("gather.wgsl", "gather", LANES=LANES)
_BOUND, _ENCODE = (kernel("morton.wgsl", entry, LANES=LANES) for entry in ("bound", "encode"))


def gather(
    device: Device,
    pages: Sequence[Buffer],
    ids: Buffer,
    span: slice = slice(None),
    *,
    width: int = 1,
    stride: int | None = None,
) -> Buffer:
    """`table[ids[span], :width]`, of a table in pages whose rows have `stride` or `width` words."""
    start, stop, _ = span.indices(len(ids))
    gathered, first, stride = device.empty((stop - start) * width), 0, stride or width
    given = {"start": start, "count": stop - start, "width": width, "stride": stride}
    for page in pages if width else ():
        rows = len(page) // stride
        buffers = {"page": page, "ids": ids, "gathered": gathered}
        device.run(_GATHER, groups_for(stop - start), **given, **buffers, first=first, rows=rows)
        first += rows
    return gathered


def morton_order(device: Device, points: Buffer) -> Buffer:
    """As `core.morton.morton_order`, for points of four floats whose last is ignored."""
    count = len(points) // 4
    given = {"count": count, "points": points, "bounds": device.zeros(6)}
    low, high = device.empty(count), device.empty(count)
    device.run(_BOUND, groups_for(count), **given)
    device.run(_ENCODE, groups_for(count), **given, low_words=low, high_words=high)
    by_low = sort(device, low)[1]
    by_high = sort(device, gather(device, [high], by_low))[1]
    return gather(device, [by_low], by_high)
