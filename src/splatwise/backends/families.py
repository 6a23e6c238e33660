"""The kinds of back end that have kernels. A new kind is one more entry in FAMILIES."""

import platform
from collections.abc import Callable
from typing import NamedTuple

import torch

from splatwise.backends import cpu, cuda, webgpu
from splatwise.backends.interface import Feature
from splatwise.backends.step import TrainingBackend


class Family(NamedTuple):
    """Its back ends are named `family` and `family:variant`."""

    obstacle: Callable[[], str | None]  # why it cannot run on this machine, if it cannot
    variants: Callable[[], list[str]]
    device_type: Callable[[], str]  # of the tensors that it takes
    devices: Callable[[str], dict[torch.device, str]]  # a variant's, with a description of each
    load: Callable[[torch.device, str], TrainingBackend]  # the variant may be empty
    repeatable: str = ""  # the variant with the same bits on every run, if not all have them
    lacks: frozenset[Feature] = frozenset()  # such calls go to the CPU
    spell: Callable[[str], str] = str  # a variant's own name, from any that it goes by
    refusal: Callable[[torch.device], str | None] = lambda _: None  # one device's obstacle


def _cpu_obstacle() -> str | None:
    missing = not cpu.instruction_sets()
    return "the compiled kernels are missing (reinstall splatwise)" if missing else None


def _cpu_devices(_: str) -> dict[torch.device, str]:
    return {torch.device("cpu"): f"{platform.machine()}, {torch.get_num_threads()} threads"}


FAMILIES = {
    "cpu": Family(
        _cpu_obstacle,
        lambda: cpu.instruction_sets(),
        lambda: "cpu",
        _cpu_devices,
        lambda _, variant: cpu.load(variant or cpu.instruction_sets()[0]),
    ),
    "cuda": Family(
        lambda: cuda.platform.obstacle(),
        lambda: ["ordered"],
        lambda: cuda.platform.device_type,
        lambda _: cuda.platform.devices(),
        lambda device, variant: cuda.load(device, ordered=variant == "ordered"),
        repeatable="ordered",
        refusal=lambda device: cuda.platform.refusal(device),
    ),
    "webgpu": Family(
        lambda: webgpu.obstacle(),
        lambda: [str(adapter.index) for adapter in webgpu.adapters()],
        lambda: "cpu",
        lambda variant: {torch.device("cpu"): str(webgpu.find_adapter(variant))},
        lambda _, variant: webgpu.load(variant),
        lacks=frozenset(Feature),
        spell=lambda variant: str(webgpu.find_adapter(variant).index),
    ),
}
