"""The CUDA back end: compiles `kernels/cuda` at first use. Importing it needs nothing of CUDA."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import torch

from splatwise.backends.cuda.backend import CudaBackend
from splatwise.backends.cuda.launch import Launcher


class Platform(NamedTuple):
    """What the kernels run on. The tests put an emulator here."""

    device_type: str
    obstacle: Callable[[], str | None]  # why they cannot run, if they cannot
    devices: Callable[[], dict[torch.device, str]]
    launcher: Callable[[torch.device], Launcher]


@functools.cache
def _obstacle() -> str | None:
    if torch.version.cuda is None:
        return "this build of torch has no CUDA"
    if not torch.cuda.is_available():
        return "torch finds no CUDA device"
    # The bindings load the NVRTC of their own major version. torch brings only that of its own,
    # and a driver that runs torch may refuse the code of a later one.
    major = int(torch.version.cuda.partition(".")[0])
    with suppress(ImportError, RuntimeError):
        from cuda.bindings import nvrtc

        if nvrtc.nvrtcVersion()[1] <= major:
            return None
    return f"cuda-bindings or NVRTC {major} is missing (pip install 'cuda-bindings=={major}.*')"


def _devices() -> dict[torch.device, str]:
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return {
        torch.device("cuda", index): f"{card.name}, sm_{card.major}{card.minor}"
        for index, card in enumerate(cards)
    }


@functools.cache
def _driver(device: torch.device) -> Launcher:
    from splatwise.backends.cuda.driver import Driver

    return Driver(device)


platform = Platform("cuda", _obstacle, _devices, _driver)


def load(device: torch.device, ordered: bool) -> CudaBackend:
    return _backend(platform.launcher(device), ordered)


_backend = functools.cache(CudaBackend)
