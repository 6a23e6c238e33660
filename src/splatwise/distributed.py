"""Running one function on several processes, and exchanging tensors between them."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import spawn

from splatwise.core.collectives import (
    all_gather_int32,
    all_gather_tensor_list,
    all_to_all_int32,
    all_to_all_tensor_list,
)

__all__ = [
    "all_gather_int32",
    "all_gather_tensor_list",
    "all_to_all_int32",
    "all_to_all_tensor_list",
    "cli",
]

Job = Callable[[int, int, int, Any], object]

# Where torchrun and Open MPI put a process's local rank, its rank and the number of ranks.
_LAUNCHERS = [
    ("LOCAL_RANK", "RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
]


def cli(fn: Job, args: Any, verbose: bool = False, world_size: int | None = None) -> bool:
    """Call `fn(local_rank, world_rank, world_size, args)` on every rank, and return True.

    Under torchrun or Open MPI, this process is one of the ranks. Otherwise it starts `world_size`
    of them: by default one per GPU, or just itself. Ranks talk by NCCL on GPUs and Gloo on CPUs.
    """
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names):
            local_rank, rank, launched = (int(os.environ[name]) for name in names)
            if world_size not in (None, launched):
                raise ValueError(f"world_size is {world_size}, but {launched} ranks were launched")
            _run_rank(local_rank, rank - local_rank, launched, "env://", fn, args, verbose)
            return True

    gpus = torch.cuda.device_count()
    if world_size is None:
        world_size = max(gpus, 1)
    if world_size < 1 or world_size > gpus > 0:
        most = f"to {gpus}, the number of GPUs" if gpus else "or more"
        raise ValueError(f"world_size is {world_size}; expected 1 {most}")
    if world_size == 1:
        _run_rank(0, 0, 1, "", fn, args, verbose)
        return True

    # Meeting in a file needs no free port. If one rank fails, `join` ends the rest and raises.
    with tempfile.TemporaryDirectory() as folder:
        shared = (0, world_size, Path(folder, "ranks").as_uri(), fn, args, verbose)
        ranks = spawn(_run_rank, shared, world_size, join=False)
        try:
            while not ranks.join():
                pass
        finally:
            for process in ranks.processes:  # after Ctrl-C they would otherwise live on
                process.terminate()
                process.join()
    return True


def _run_rank(
    local_rank: int, first_rank: int, size: int, meeting: str, fn: Job, args: Any, verbose: bool
) -> None:
    rank = first_rank + local_rank
    if verbose:
        print(f"Rank {rank} of {size} is starting.")
    if size > 1:
        if on_gpu := torch.cuda.is_available():
            torch.cuda.set_device(local_rank)
        dist.init_process_group("nccl" if on_gpu else "gloo", meeting, world_size=size, rank=rank)
        dist.barrier()  # NCCL connects on first use, and that use must include every rank
    fn(local_rank, rank, size, args)
    if size > 1:
        dist.barrier()
        dist.destroy_process_group()
    if verbose:
        print(f"Rank {rank} of {size} has finished.")
