"""The bookkeeping that makes packed, dense and batched rendering one case for the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from splatwise.core.buffers import SMALLEST_RECYCLED, new_empty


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
    # If they come tile by tile, in drawing order: each tile's first row, then the number of rows.
    tile_starts: Tensor | None = None

    @classmethod
    def dense(cls, batches: int, cameras: int, gaussians: int, device: torch.device) -> Self:
        starts = tuple(image * gaussians for image in range(batches * cameras + 1))
        return cls(batches, cameras, gaussians, starts, None, device)

    @classmethod
    def packed(cls, batches: int, cameras: int, drawn: Tensor) -> Self:
        """The pairs that are True in `drawn` [I, N]."""
        if not drawn.is_cpu:  # after one wait for the device, where `nonzero` would add another
            starts = tuple(accumulate(drawn.sum(1).tolist(), initial=0))
            ranks = torch.arange(starts[-1], device=drawn.device)
            places = torch.searchsorted(drawn.flatten().cumsum(0), ranks, right=True)
            places %= max(drawn.shape[1], 1)
            return cls(batches, cameras, drawn.shape[1], starts, places, drawn.device)
        ids = [torch.from_numpy(np.flatnonzero(image)) for image in drawn.numpy()]  # quicker
        starts = tuple(accumulate(map(len, ids), initial=0))
        joined = ids[0] if len(ids) == 1 else torch.cat([drawn.new_empty(0).long(), *ids])
        return cls(batches, cameras, drawn.shape[1], starts, joined, drawn.device)

    @classmethod
    def listed(
        cls, counts: Sequence[int], device: torch.device, tile_starts: Tensor | None = None
    ) -> Self:
        """So many rows for each image, of no particular Gaussians: enough for compositing."""
        starts = tuple(accumulate(counts, initial=0))
        return cls(1, len(counts), 0, starts, None, device, tile_starts=tile_starts)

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
        """Per-Gaussian values [B N, ...] as rows [M, ...].

        The backward pass of `select` adds in row order, where those of `expand` and of
        indexing vary with the number of threads. On a GPU it is the other way round.
        """
        if self.packed_ids is None and self.cameras == 1:
            return values
        if self.packed_ids is None and not values.is_cpu:
            batches = values.reshape(self.batches, 1, self.gaussians, *values.shape[1:])
            return batches.expand(-1, self.cameras, *batches.shape[2:]).flatten(0, 2)
        ids = self.gaussian_ids
        if self.batches > 1:
            ids = ids + self.batch_ids * self.gaussians
        return select(values, ids) if values.is_cpu or self.cameras == 1 else values[ids]


def select(values: Tensor, ids: Tensor) -> Tensor:
    """`index_select` of rows. Its gradient, which is mostly zeros, is in recycled memory."""
    recycled = values.is_cpu and values.nbytes >= SMALLEST_RECYCLED
    if not recycled or torch.is_inference_mode_enabled():  # where no tensor can be saved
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
