"""The CUDA back end: compiles `kernels/cuda` at first use. Importing it needs nothing of CUDA."""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import NamedTuple

import torch

from splatwise.backends.cuda.backend import CudaBackend
from splatwise.backends.cuda.launch import Launcher
from splatwise.backends.cuda.rehearsal import Rehearsal


class Platform(NamedTuple):
    """What the kernels run on. The tests put an emulator here."""

    device_type: str
    obstacle: Callable[[], str | None]  # why they cannot run, if they cannot
    devices: Callable[[], dict[torch.device, str]]
    launcher: Callable[[torch.device], Launcher]
    refusal: Callable[[torch.device], str | None]  # why they cannot run on this one card
    compile: Callable[[Iterable[str], torch.device], None]  # these sources, ahead of their use
    select: Callable[[int], None]  # the card that `device_type` stands for in this thread


@functools.cache
def _obstacle() -> str | None:
    if torch.version.cuda is None:
        return "this build of torch has no CUDA"
    if not torch.cuda.is_available():
        return "torch finds no CUDA device"
    if not _has_nvrtc(major := int(torch.version.cuda.partition(".")[0])):
        return f"cuda-bindings or NVRTC {major} is missing (pip install 'cuda-bindings=={major}.*')"
    refusals = [*map(_refusal, _devices())]
    return refusals[0] if refusals and all(refusals) else None


def _has_nvrtc(major: int) -> bool:
    # The bindings load the NVRTC of their own major version. torch brings only that of its own,
    # and a driver that runs torch may refuse the code of a later one.
    with suppress(ImportError, RuntimeError):
        from cuda.bindings import nvrtc

        return bool(nvrtc.nvrtcVersion()[1] <= major)
    return False


@functools.cache
def _refusal(device: torch.device) -> str | None:
    from splatwise.backends.cuda.compiler import CudaError, architecture_for

    try:
        architecture_for(*torch.cuda.get_device_capability(device))
    except CudaError as error:
        return str(error)
    return None


def _devices() -> dict[torch.device, str]:
    if torch.version.cuda is None or not torch.cuda.is_available():  # ROCm's cards are not ours
        return {}
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return {
        torch.device("cuda", index): f"{card.name}, sm_{card.major}{card.minor}"
        for index, card in enumerate(cards)
    }


@functools.cache
def _driver(device: torch.device) -> Launcher:
    from splatwise.backends.cuda.driver import Driver

    return Driver(device)


def _compile(sources: Iterable[str], device: torch.device) -> None:
    from splatwise.backends.cuda.compiler import architecture_for, compile_all

    compile_all(sources, architecture_for(*torch.cuda.get_device_capability(device)))


platform = Platform("cuda", _obstacle, _devices, _driver, _refusal, _compile, torch.cuda.set_device)
_rehearsal: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)


def load(device: torch.device, ordered: bool) -> CudaBackend:
    return _backend(_rehearsal.get() or platform.launcher(device), ordered)


def sources_of(job: Callable[[], object], device: torch.device) -> list[str]:
    """The programs that a job launches. None of them is run, so its results mean nothing."""
    rehearsal = Rehearsal(torch.empty(0, device=device).device)  # which has the card's index
    token = _rehearsal.set(rehearsal)
    try:
        job()
    finally:
        _rehearsal.reset(token)
    return rehearsal.sources


_backend = functools.cache(CudaBackend)
