"""This process's place among those that torchrun started, if it started any."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
import torch.distributed as dist
from torch import Tensor

from splatwise.core.collectives import all_gather_tensor_list, all_to_all_tensor_list, group_backend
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
        """The same on the first rank, and no rows on the others.

        They meet on the host, as all the shares may be more than one card holds.
        """
        if self.count == 1:
            return tensor
        splits = [len(tensor)] + [0] * (self.count - 1)
        return all_to_all_tensor_list(self.count, [tensor.cpu()], splits)[0]

    def collect(self, *numbers: int) -> Tensor:
        """Every rank's numbers, [ranks, len(numbers)]."""
        return self.join([torch.tensor([numbers])])[0]

    def texts(self, text: str) -> list[str]:
        """Every rank's text."""
        (joined,) = self.join([torch.tensor([*text.encode(), 0], dtype=torch.uint8)])
        return bytes(joined.tolist()).decode().split("\0")[:-1]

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
    def first_goes_first(self) -> Iterator[None]:
        """The others enter the block once the first has left it. It must hold no exchange."""
        if self.is_first:
            with self.together():
                yield
        elif self.largest(0):
            raise SystemExit(1)
        else:
            yield


def local_place() -> Ranks | None:
    """Among the ranks on this machine, if torchrun started them."""
    own, count = (os.environ.get(name) for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    return Ranks(int(own), int(count)) if own and count else None


@contextmanager
def process_group() -> Iterator[Ranks]:
    """Under torchrun, be part of its process group."""
    joins = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if joins:
        dist.init_process_group(group_backend())
    try:
        yield Ranks.current()
    finally:
        if joins:
            dist.destroy_process_group()
