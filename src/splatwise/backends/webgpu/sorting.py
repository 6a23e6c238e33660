"""Launches `kernels/wgsl/scan.wgsl` and `sort.wgsl`."""

from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Commands
from splatwise.backends.webgpu.shaders import LANES, kernel

_SCAN_LANES, _SCAN_RUN = 256, 16
_SORT_BLOCK, _DIGIT_BITS = 2048, 8

_ADD_BLOCKS, _SCAN_BLOCKS = (
    kernel("scan.wgsl", entry, LANES=_SCAN_LANES, RUN=_SCAN_RUN)
    for entry in ("add_blocks", "scan_blocks")
)
_COUNT_DIGITS, _SCATTER = (
    kernel("sort.wgsl", entry, LANES=LANES, BLOCK=_SORT_BLOCK)
    for entry in ("count_digits", "scatter")
)


def prefix_sum(device: Commands, numbers: Buffer) -> Buffer:
    """The sum before each number, and then the total. Sums stop growing at 2^31 - 1."""
    count, starts = len(numbers), None
    blocks = count // (_SCAN_LANES * _SCAN_RUN) + 1
    if blocks > 1:
        totals = device.empty(blocks)
        device.run(_ADD_BLOCKS, blocks, count=count, numbers=numbers, sums=totals)
        starts = prefix_sum(device, totals)
    sums = device.empty(count + 1)
    device.run(_SCAN_BLOCKS, blocks, count=count, numbers=numbers, block_starts=starts, sums=sums)
    return sums


def sort(
    device: Commands, keys: Buffer, bits: int = 32, used: Buffer | None = None
) -> tuple[Buffer, Buffer]:
    """Keys of so many bits in order, and the index that each came from. Ties keep their order.

    The first word of `used`, if it is given, says how many of the keys there really are.
    """
    count, values = len(keys), None
    blocks = -(-count // _SORT_BLOCK)
    for shift in range(0, max(bits, 1), _DIGIT_BITS):
        given = {"count": count, "blocks": blocks, "shift": shift, "keys": keys, "used": used}
        counts = device.empty(blocks << _DIGIT_BITS)
        device.run(_COUNT_DIGITS, blocks, **given, counts=counts)
        given |= {"values": values, "starts": prefix_sum(device, counts)}
        keys, values = device.empty(count), device.empty(count)
        device.run(_SCATTER, blocks, **given, sorted_keys=keys, sorted_values=values)
    assert values is not None
    return keys, values
