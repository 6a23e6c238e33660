"""Which back end a run takes. That is settled before its first step, and holds to its last.

In a process group every rank makes the same calls, and gets the same answer.
"""

import functools
import textwrap
import warnings
from collections.abc import Collection
from typing import NamedTuple

import torch

from splatwise.backends import (
    backend_for,
    chosen_name,
    cuda,
    home_device,
    repeatable,
    use_backend,
    webgpu,
)
from splatwise.backends.families import FAMILIES
from splatwise.backends.interface import Feature
from splatwise.backends.step import TrainingBackend
from splatwise.core.errors import FallbackWarning, InputError
from splatwise.core.ranks import Ranks, local_place
from splatwise.training.step import self_test

_LONGEST_FAULT = 500  # characters; `doctor` prints a compiler's whole log

_verdicts: dict[TrainingBackend, tuple[str, bool]] = {}


class Workload(NamedTuple):
    """What a back end must be able to do for a run."""

    features: Collection[Feature] = ()
    gaussians: int = 0
    pixels: int = 0
    channels: int = 3


_ANY = Workload()


def check_backend(name: str | None, work: Workload = _ANY, *, deterministic: bool = True) -> None:
    """Try out the GPU that a run would take, if any. One that was named and fails is an error."""
    if (name := _agreed(name)) == "auto":
        _automatic(work, deterministic)
    else:
        require_backend(name, deterministic=deterministic)


def require_backend(name: str, *, deterministic: bool = False) -> None:
    """Refuse a GPU back end that fails its check. On several ranks, each also takes its card."""
    if (kind := name.partition(":")[0]) not in ("cuda", "webgpu"):
        return
    if Ranks.current().count > 1 and Feature.RANKS in FAMILIES[kind].lacks:
        _refuse(f"{kind} trains in one process; ranks can share a model on cuda or on the cpu")
    if fault := _shared_fault(name, deterministic):
        _refuse(f"the {kind} back end cannot be used: {fault}")


def choose_backend(name: str | None, work: Workload = _ANY, *, deterministic: bool = True) -> str:
    """The back end of that name, or by default the best, unless the work has to go to the CPU."""
    if (name := _agreed(name)) == "auto":
        name = _automatic(work, deterministic)
    elif Ranks.current().count > 1:
        require_backend(name, deterministic=deterministic)
    if (family := FAMILIES.get(name.partition(":")[0])) and family.lacks:
        with use_backend(name):
            backend = backend_for(torch.empty(0, device=home_device()), *work.features)
        name = backend.name
        if work.gaussians > backend.most_gaussians(work.pixels, work.channels):
            warnings.warn(
                f"{work.gaussians:,} Gaussians and photos of {work.pixels:,} pixels are past the "
                f"limits of {name}; using the cpu back end. Lower max_gaussians or max_size",
                FallbackWarning,
                stacklevel=1,
            )
            name = "cpu"
    return repeatable(name) if deterministic else name


def describe_backend() -> str:
    """The chosen one's name and, of a GPU, its description."""
    nothing = torch.empty(0, device=home_device())
    name = backend_for(nothing).name
    kind, _, variant = name.partition(":")
    if kind in ("cpu", "reference"):
        return name
    return f"{name} ({FAMILIES[kind].devices(variant)[nothing.device]})"


def _agreed(name: str | None) -> str:
    """The name in force, which this machine has and which is that of every rank."""
    ranks = Ranks.current()
    with ranks.together(), use_backend(chosen_name() if name is None else name):
        name = chosen_name()
    if len(set(names := ranks.texts(name))) > 1:
        _refuse(f"the ranks ask for different back ends: {', '.join(names)}")
    return name


def _automatic(work: Workload, deterministic: bool) -> str:
    """CUDA, or else a hardware WebGPU adapter, if it passes its check; or else the CPU."""
    if Ranks.current().largest(len(cuda.platform.devices())):
        if not (fault := _shared_fault("cuda", deterministic)):
            return "cuda"
        _pass_over(f"CUDA: {fault}")
    if FAMILIES["webgpu"].lacks.isdisjoint(work.features):
        for adapter in (x for x in webgpu.adapters() if not x.software):
            if not (fault := _shared_fault(name := f"webgpu:{adapter.index}", deterministic)):
                return name
            _pass_over(f"the WebGPU adapter {adapter}: {fault}")
    return "auto"


def _shared_fault(name: str, deterministic: bool) -> str:
    """What keeps any rank from using a GPU back end, in one line; empty if nothing does."""
    ranks = Ranks.current()
    with ranks.first_goes_first():  # the others then find its kernels in the cache
        fault = _fault(repeatable(name) if deterministic else name)
    if ranks.count > 1 and not ranks.largest(bool(fault)):
        try:
            ranks.sum(torch.ones(1, device=cuda.platform.device_type)).item()
        except RuntimeError as error:
            fault = f"the cards cannot exchange data: {error}"
    faults = ranks.texts(fault)
    if len(set(faults)) > 1:
        fault = next(f"on rank {rank}, {x}" for rank, x in enumerate(faults) if x)
    return textwrap.shorten(fault, _LONGEST_FAULT)


def _fault(name: str) -> str:
    kind, _, variant = name.partition(":")
    family = FAMILIES[kind]
    if obstacle := family.obstacle():
        return obstacle
    try:
        if Ranks.current().count > 1 and (place := local_place()):
            if place.count > (cards := len(cuda.platform.devices())):
                return f"each rank needs a card, and this machine has {cards} for {place.count}"
            cuda.platform.select(place.own)
        device = torch.empty(0, device=family.device_type()).device
        if refusal := family.refusal(device):
            return refusal
        if (backend := family.load(device, variant)) not in _verdicts:
            _verdicts[backend] = self_test.check(backend.name, device)
    except RuntimeError as error:
        return str(error)
    verdict, failed = _verdicts[backend]
    return f"its check {verdict}" if failed else ""


@functools.cache  # a run chooses twice: before its poses, and once its size is known
def _pass_over(what: str) -> None:
    warnings.warn(f"passing over {what}", FallbackWarning, stacklevel=1)


def _refuse(reason: str) -> None:
    """Every rank has the same reason, so only the first gives it."""
    with (ranks := Ranks.current()).together():
        if ranks.is_first:
            raise InputError(reason)
