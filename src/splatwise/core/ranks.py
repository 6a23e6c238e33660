"""This process's place among those that torchrun started, if it started any."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
import torch.distributed as dist
from torch import Tensor

from splatwise.core.collectives import all_gather_tensor_list, all_to_all_tensor_list
from splatwise.core.errors import InputError


@dataclass(frozen=True)
class Ranks:
    """Every rank must call the methods from `join` on together."""

    own: int = 0
    count: int = 1

    @classmethod
    def current(cls) -> Self:
        if dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        return cls()

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.own == 0

    def deal(self, total: int) -> slice:
        """This rank's rows out of `total`. Dealt in turn, every share covers the whole scene."""
        if total < self.count:
            raise InputError(f"{self.count} ranks cannot share {total} Gaussians")
        return slice(self.own, total, self.count)

    def share(self, total: int) -> int:
        return len(range(self.own, total, self.count))

    def join(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Every rank's rows, in rank order."""
        return all_gather_tensor_list(self.count, tensors)

    def to_first(self, tensor: Tensor) -> Tensor:
        """The same on the first rank, and no rows on the others."""
        splits = [len(tensor)] + [0] * (self.count - 1)
        return all_to_all_tensor_list(self.count, [tensor], splits)[0]

    def collect(self, *numbers: int) -> Tensor:
        """Every rank's numbers, [ranks, len(numbers)]."""
        return self.join([torch.tensor([numbers])])[0]

    def sum(self, tensor: Tensor) -> Tensor:
        """Over the ranks, in their order, so that all get the same bits."""
        return self.join([tensor[None]])[0].sum(0)

    def largest(self, value: int) -> int:
        return int(self.collect(value).max()) if self.count > 1 else value

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all to end the block. If it fails on one, the others leave it to say why."""
        try:
            yield
        except Exception:
            self.largest(1)
            raise
        if self.largest(0):
            raise SystemExit(1)


@contextmanager
def process_group() -> Iterator[Ranks]:
    """Under torchrun, be part of its process group."""
    joins = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if joins:
        dist.init_process_group("gloo")
    try:
        yield Ranks.current()
    finally:
        if joins:
            dist.destroy_process_group()
