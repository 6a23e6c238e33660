"""Running a job in a process of its own."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def apart(job: Callable[..., T], *arguments: object) -> T:
    """Its memory is its own, and so are its faults: one may spoil a CUDA context, or abort wgpu."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(job, *arguments).result()
        except BrokenExecutor:
            raise RuntimeError("its process crashed") from None
