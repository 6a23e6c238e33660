"""The bookkeeping that makes packed, dense and batched rendering one case for the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from splatwise.core.buffers import new_empty


@dataclass(frozen=True)
class Rows:
    """Which (image, Gaussian) pair each row of the per-splat arrays stands for.

    Rows go image by image, and within an image by Gaussian. Dense rows hold every pair.
    """

    batches: int
    cameras: int  # in each batch
    gaussians: int  # in each batch
    starts: tuple[int, ...]  # each image's first row, then the number of rows
    packed_ids: Tensor | None  # [M] int64, each row's Gaussian within its batch; None if dense
    device: torch.device
    most_pairs: int | None = None  # the 16x16 tiles under all the rows' boxes, if they were counted

    @classmethod
    def dense(cls, batches: int, cameras: int, gaussians: int, device: torch.device) -> Self:
        starts = tuple(image * gaussians for image in range(batches * cameras + 1))
        return cls(batches, cameras, gaussians, starts, None, device)

    @classmethod
    def packed(cls, batches: int, cameras: int, drawn: Tensor) -> Self:
        """The pairs that are not zero in `drawn` [I, N]: flags, or the tiles under each box.

        The wait for the rows' number then brings the sum of the tiles too, which spares the
        compositor a wait of its own.
        """
        counted = drawn.dtype != torch.bool
        if counted or not drawn.is_cpu:
            starts, places, total = _not_zero(drawn)
            most_pairs = total if counted else None
            return cls(batches, cameras, drawn.shape[1], starts, places, drawn.device, most_pairs)
        ids = [torch.from_numpy(np.flatnonzero(image)) for image in drawn.numpy()]  # quicker
        starts = tuple(accumulate(map(len, ids), initial=0))
        joined = ids[0] if len(ids) == 1 else torch.cat([drawn.new_empty(0).long(), *ids])
        return cls(batches, cameras, drawn.shape[1], starts, joined, drawn.device)

    @classmethod
    def listed(cls, counts: Sequence[int], device: torch.device) -> Self:
        """So many rows for each image, of no particular Gaussians: enough for compositing."""
        return cls(1, len(counts), 0, tuple(accumulate(counts, initial=0)), None, device)

    def __len__(self) -> int:
        return self.starts[-1]

    @property
    def images(self) -> int:
        return self.batches * self.cameras

    @property
    def spans(self) -> list[slice]:
        """Each image's rows."""
        return [slice(start, stop) for start, stop in pairwise(self.starts)]

    @cached_property
    def device_starts(self) -> Tensor:
        return torch.tensor(self.starts, device="cpu").to(self.device, non_blocking=True)

    @cached_property
    def image_ids(self) -> Tensor:
        return torch.repeat_interleave(self.device_starts.diff(), output_size=len(self))

    @property
    def batch_ids(self) -> Tensor:
        return self.image_ids // self.cameras

    @property
    def camera_ids(self) -> Tensor:
        return self.image_ids % self.cameras

    @cached_property
    def gaussian_ids(self) -> Tensor:
        if self.packed_ids is not None:
            return self.packed_ids
        return torch.arange(self.gaussians, device=self.device).repeat(self.images)

    def per_camera(self) -> "Rows":
        """The same rows, for inputs that give each camera its own N values."""
        return Rows(self.images, 1, self.gaussians, self.starts, self.packed_ids, self.device)

    def gather(self, values: Tensor) -> Tensor:
        """Per-Gaussian values [B, N, ...] as rows [M, ...].

        The backward pass of `select` adds in row order, where those of `expand` and of
        indexing vary with the number of threads. On a GPU it is the other way round.
        """
        flat = values.flatten(0, 1)
        if self.packed_ids is None and self.cameras == 1:
            return flat
        if self.packed_ids is None and not flat.is_cpu:
            return values[:, None].expand(-1, self.cameras, *values.shape[1:]).flatten(0, 2)
        ids = self.gaussian_ids
        if self.batches > 1:
            ids = ids + self.batch_ids * self.gaussians
        return select(flat, ids) if flat.is_cpu or self.cameras == 1 else flat[ids]


def select(values: Tensor, ids: Tensor) -> Tensor:
    """`index_select` of rows. Its gradient, which is mostly zeros, is in recycled memory."""
    if torch.is_inference_mode_enabled():  # where no tensor can be saved
        return values.index_select(0, ids)
    return cast(Tensor, _Select.apply(values, ids))  # type: ignore[no-untyped-call]


def spread(rows: Tensor, ids: Tensor, count: int) -> Tensor:
    """The transpose of `select` from `count` rows."""
    return new_empty(rows, count, *rows.shape[1:]).zero_().index_add_(0, ids, rows)


class _Select(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, ids: Tensor) -> Tensor:
        ctx.save_for_backward(ids)
        ctx.count = len(values)
        return values.index_select(0, ids)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (ids,) = ctx.saved_tensors
        return spread(gradient, ids, ctx.count), None


def _not_zero(drawn: Tensor) -> tuple[tuple[int, ...], Tensor, int]:
    """`starts`, `packed_ids` and the sum, after one wait for the device. `nonzero` adds one."""
    flags = drawn.bool()
    *counts, total = torch.cat([flags.sum(1), drawn.sum()[None]]).tolist()
    ranks = torch.arange(sum(counts), device=drawn.device)
    places = torch.searchsorted(flags.flatten().cumsum(0), ranks, right=True)
    return tuple(accumulate(counts, initial=0)), places % max(drawn.shape[1], 1), total
