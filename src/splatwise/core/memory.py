"""How much memory there is to train in."""

import functools
from contextlib import suppress
from pathlib import Path

import psutil
import torch

BYTES_PER_GAUSSIAN = 1200  # at degree 3: 788 of state, and a copy of the model to save


def total_memory() -> int:
    """The machine's bytes, or a container's if it is held to fewer."""
    total: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # it reads "max" where there is no limit
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return total


@functools.cache
def device_memory(device: torch.device) -> int:
    """All its bytes, whoever uses them, so that the same run makes the same plans."""
    is_card = device.type == "cuda"
    return torch.cuda.get_device_properties(device).total_memory if is_card else total_memory()
