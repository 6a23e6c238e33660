"""The CPU back end: launches the SIMD kernels of `kernels/cpu` on torch's threads."""

import functools
import importlib
import importlib.util

import torch

from splatwise.backends.cpu import compositing, l1_ssim, pairs, projection, shading, training
from splatwise.backends.cpu.launch import Kernels
from splatwise.backends.kernel_backend import KernelBackend, Stages
from splatwise.core.geometry import eyes_of

_STAGES = Stages(
    cull=projection.cull,
    project=projection.project,
    localize=projection.localize,
    cast_rays=projection.cast_rays,
    locate_eyes=lambda _, viewmats: eyes_of(viewmats),
    shade=shading.shade,
    composite=compositing.composite,
    trace=compositing.trace,
    list_pairs=pairs.list_pairs,
    l1_ssim_loss=l1_ssim.l1_ssim_loss,
    preprocess=training.preprocess,
    adam=training.adam,
)


@functools.cache
def load(instruction_set: str) -> KernelBackend[Kernels]:
    kernels = Kernels(importlib.import_module(module_name(instruction_set)))
    return KernelBackend(f"cpu:{instruction_set}", kernels, _STAGES)


def module_name(instruction_set: str = "") -> str:
    """That of one build of the kernels, by default the fastest here. It needs no torch."""
    return f"splatwise._cpu_{instruction_set or instruction_sets()[0]}"


@functools.cache
def instruction_sets() -> list[str]:
    """The builds of the kernels that this processor can run, fastest first."""
    wide = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}
    names = [*wide.get(torch.backends.cpu.get_cpu_capability(), []), "baseline", "neon"]
    return [name for name in names if importlib.util.find_spec(module_name(name))]
