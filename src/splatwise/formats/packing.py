"""The bit packing of SuperSplat's compressed PLY, on tensors and under gsplat's names."""

import torch
from torch import Tensor

from splatwise.formats.quantising import smallest_three

_CELL_BITS = 10


def pack_unorm(value: Tensor, bits: int) -> Tensor:
    """From 0 to 1, as the nearest of 2^bits levels, in int64."""
    top = (1 << bits) - 1
    return (value * top + 0.5).clamp(0, top).long()


def pack_111011(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return _fields((x, 11), (y, 10), (z, 11))


def pack_8888(x: Tensor, y: Tensor, z: Tensor, w: Tensor) -> Tensor:
    return _fields((x, 8), (y, 8), (z, 8), (w, 8))


def pack_rotation(q: Tensor) -> Tensor:
    """Of quaternions [N, 4]: which component is largest in 2 bits, and the others in 10 each."""
    largest, others = smallest_three(q)
    return largest.long() << 30 | _fields(*((x, 10) for x in ((others + 1) / 2).unbind(1)))


def part1by2_vec(x: Tensor) -> Tensor:
    """The low ten bits of each integer, with two zeros after each."""
    return sum(((x >> bit & 1) << 3 * bit for bit in range(_CELL_BITS)), torch.zeros_like(x))


def encode_morton3_vec(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return part1by2_vec(x) | part1by2_vec(y) << 1 | part1by2_vec(z) << 2


def sort_centers(centers: Tensor, indices: Tensor) -> Tensor:
    """`indices` [N] in the order of a Z curve through the box round `centers` [N, 3]."""
    low, high = centers.aminmax(dim=0)
    cells = ((centers - low) / (high - low) * 2**_CELL_BITS).nan_to_num().int()
    return indices[encode_morton3_vec(*cells.T).argsort(stable=True).to(indices.device)]


def _fields(*fields: tuple[Tensor, int]) -> Tensor:
    """The first in the highest bits."""
    packed = torch.zeros_like(fields[0][0], dtype=torch.int64)
    for values, bits in fields:
        packed = packed << bits | pack_unorm(values, bits)
    return packed
