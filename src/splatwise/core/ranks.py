"""This process's place among those that torchrun started, if it started any."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist

from splatwise.core.collectives import all_gather_int32


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_first() -> bool:
    """Whether this is the rank that prints and writes."""
    return not dist.is_initialized() or dist.get_rank() == 0


def largest(value: int) -> int:
    """The largest of every rank's `value`. All ranks must call this together."""
    return max(all_gather_int32(count(), value))


@contextmanager
def joined() -> Iterator[None]:
    """Under torchrun, be part of the process group."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    dist.init_process_group("gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def together() -> Iterator[None]:
    """Wait for all ranks to end the block. If it fails on one, the others leave it to say why."""
    try:
        yield
    except Exception:
        largest(1)
        raise
    if largest(0):
        raise SystemExit(1)
