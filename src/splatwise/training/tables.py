"""Arrays with a row for each Gaussian, which grow and are reordered without being held twice."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from splatwise.backends.state import ROW


def with_room(like: Tensor, shape: Sequence[int], cap: int) -> Tensor:
    """An uninitialised table whose memory goes on past its rows: twice as far, or to `cap` rows.

    No table of over half the cap ever has to move. Pages cost nothing until they are touched, but
    only on the CPU.
    """
    rows, *rest = shape
    room = 2 * rows if 4 * rows < cap else cap
    return like.new_empty(max(rows, room * like.is_cpu), *rest)[:rows]


def selected(table: Tensor, ids: Tensor, cap: int) -> Tensor:
    """`table[ids]`, in the place of `table` if that has the room."""
    shape, width = (len(ids), *table.shape[1:]), math.prod(table.shape[1:])
    room = table.untyped_storage().nbytes() // table.itemsize - table.storage_offset()
    if not table.is_cpu or not 0 < len(ids) * width <= room:
        return torch.index_select(table, 0, ids, out=with_room(table, shape, cap))

    old, new = table.view(-1, width), table.as_strided((len(ids), width), (width, 1))
    waiting = table.new_empty(len(ids) * min(width, ROW))  # a cache line of each row at a time
    for source, target in zip(old.split(ROW, 1), new.split(ROW, 1), strict=True):
        room_for_it = waiting[: target.numel()].view(target.shape)
        target.copy_(torch.index_select(source, 0, ids, out=room_for_it))
    return new.view(shape)
