"""Which back end a run takes. That is settled before its first step, and holds to its last."""

import functools
import warnings
from collections.abc import Collection
from typing import NamedTuple

import torch

from splatwise.backends import (
    backend_for,
    chosen_name,
    home_device,
    repeatable,
    use_backend,
    webgpu,
)
from splatwise.backends.families import FAMILIES
from splatwise.backends.interface import Feature
from splatwise.core.errors import FallbackWarning, InputError
from splatwise.training.step import self_test


class Workload(NamedTuple):
    """What a back end must be able to do for a run."""

    features: Collection[Feature] = ()
    gaussians: int = 0
    pixels: int = 0
    channels: int = 3


_ANY = Workload()


def choose_backend(name: str | None, work: Workload = _ANY, *, deterministic: bool = True) -> str:
    """The back end of that name, or by default the best, unless the work has to go to the CPU."""
    name = chosen_name() if name is None else name
    if name == "auto":
        name = _automatic(work)
    elif (family := FAMILIES.get(name.partition(":")[0])) and family.lacks:
        with use_backend(name):
            if Feature.RANKS in work.features:
                raise InputError("a model on a GPU trains in one process; ranks cannot share it")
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


def _automatic(work: Workload) -> str:
    """CUDA, or else a hardware WebGPU adapter that passes its check, or else the CPU."""

    def serves(kind: str) -> bool:
        return FAMILIES[kind].lacks.isdisjoint(work.features) and not FAMILIES[kind].obstacle()

    if serves("cuda"):
        return "cuda"
    for adapter in (x for x in webgpu.adapters() if not x.software) if serves("webgpu") else ():
        name = f"webgpu:{adapter.index}"
        verdict, failed = _checked(name)
        if not failed:
            return choose_backend(name, work)
        message = f"passing over the WebGPU adapter {adapter}, whose check {verdict}"
        warnings.warn(message, FallbackWarning, stacklevel=1)
    return "auto"


@functools.cache
def _checked(name: str) -> tuple[str, bool]:
    return self_test.check(name, torch.device("cpu"))
