"""Recycled host memory for the kernels' results and scratch space.

The allocator hands large blocks back to the system at once, and a fresh page costs a fault and a
clearing: more than most kernels spend filling it. So a block that no tensor uses any more waits
here for the next request of its size.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
SMALLEST_RECYCLED = 1 << 16  # bytes
MAX_IDLE_BYTES = 1 << 30
MAX_IDLE_BLOCKS = 96


class _Block:
    def __init__(self, size: int) -> None:
        self.size = size
        memory = np.empty(size + ALIGNMENT, np.uint8)  # numpy asks for huge pages
        self.bytes: NDArray[np.uint8] = memory[-memory.ctypes.data % ALIGNMENT :]


# Oldest first. Blocks come back from any thread and from inside the garbage collector, where a
# lock could deadlock, so only the deque's atomic operations are used.
_idle: deque[_Block] = deque(maxlen=MAX_IDLE_BLOCKS)
_leases: dict[int, object] = {}  # keeps alive the weak references that bring blocks back


_DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.float32: np.dtype(np.float32),
    torch.int32: np.dtype(np.int32),
    torch.int64: np.dtype(np.int64),
    torch.uint8: np.dtype(np.uint8),
    torch.bool: np.dtype(np.bool_),
}


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """An uninitialised tensor that starts on a cache line."""
    if math.prod(shape) * dtype.itemsize < SMALLEST_RECYCLED:
        return torch.empty(size=shape, dtype=dtype, device="cpu")
    return torch.from_numpy(scratch(*shape, dtype=dtype))


def new_empty(like: Tensor, *shape: int) -> Tensor:
    """As `like.new_empty`, but recycled where that can be."""
    if like.is_cpu and like.dtype in _DTYPES:
        return empty(*shape, dtype=like.dtype)
    return like.new_empty(shape)


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a * b` in recycled memory, in a's shape, and outside autograd."""
    return torch.mul(a.detach(), b.detach(), out=new_empty(a, *a.shape))


def copy_of(a: Tensor) -> Tensor:
    """A contiguous copy in recycled memory, outside autograd."""
    return new_empty(a, *a.shape).copy_(a.detach())


def scratch(*shape: int, dtype: torch.dtype = torch.float32) -> NDArray[Any]:
    """As `empty`, without the cost of a tensor. Views of it do not keep it from being recycled."""
    size = max(math.prod(shape) * dtype.itemsize, ALIGNMENT)
    step = 1 << size.bit_length() - 3  # four sizes to an octave
    block = _take(-(-size // step) * step)
    lease = np.ndarray(shape, _DTYPES[dtype], block.bytes)
    _leases[id(block)] = weakref.ref(lease, lambda _: _give_back(block))
    return lease


def _take(size: int) -> _Block:
    for block in reversed(_idle.copy()):  # the newest is the likeliest to be in cache
        if block.size == size:
            with suppress(ValueError):  # another thread was quicker
                _idle.remove(block)
                return block
    return _Block(size)


def _give_back(block: _Block) -> None:
    del _leases[id(block)]
    _idle.append(block)
    if block.size * MAX_IDLE_BLOCKS <= MAX_IDLE_BYTES:
        return  # small blocks cannot add up to much
    with suppress(IndexError):
        while sum(idle.size for idle in _idle.copy()) > MAX_IDLE_BYTES:
            _idle.popleft()
