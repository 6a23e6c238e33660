"""Which back end a run takes."""

import functools
import warnings
from collections.abc import Sequence

import torch

from splatwise.backends import backend_for, chosen_name, repeatable, use_backend, webgpu
from splatwise.backends.families import FAMILIES
from splatwise.backends.interface import Feature
from splatwise.captures import View
from splatwise.core import ranks
from splatwise.core.errors import FallbackWarning
from splatwise.training.config import TrainConfig
from splatwise.training.step import self_test


def beyond_fused(config: TrainConfig, views: Sequence[View]) -> list[str]:
    """What a run has that needs the autograd step."""
    needs = {
        "2dgs": config.model == "2dgs",
        "batches": config.batch_size > 1,
        "pose refinement": config.refine_poses,
        "a wide fisheye": any(view.camera.fisheye for view in views),
        "depth maps": config.depth is not None,
    }
    return [name for name, needed in needs.items() if needed]


def choose_backend(config: TrainConfig, views: Sequence[View]) -> str:
    name = chosen_name() if config.backend is None else config.backend
    family = FAMILIES.get(name.partition(":")[0])
    if name == "auto":
        name = _automatic(fused=not beyond_fused(config, views))
    elif family and family.lacks:  # that is handed over once, and not in every step
        needs = [Feature.SURFELS] * (config.model == "2dgs")
        needs += [Feature.LENSES] * any(view.camera.fisheye for view in views)
        with use_backend(name):
            name = backend_for(torch.empty(0, dtype=torch.float32), *needs).name
    return repeatable(name) if config.deterministic else name


def _automatic(fused: bool) -> str:
    """CUDA, or else a hardware WebGPU adapter that passes its check, or else the CPU."""
    if ranks.count() > 1:  # ranks share a model only on the CPU
        return "auto"
    if not FAMILIES["cuda"].obstacle():
        return "cuda"
    # The autograd step would carry the whole model to a WebGPU device and back, every time.
    if not fused:
        return "auto"
    for adapter in (x for x in webgpu.adapters() if not x.software):
        name = f"webgpu:{adapter.index}"
        loss_grad, failed = _checked(name)
        if not failed:
            return name
        message = f"passing over the WebGPU adapter {adapter}, whose check {loss_grad}"
        warnings.warn(message, FallbackWarning, stacklevel=1)
    return "auto"


@functools.cache
def _checked(name: str) -> tuple[str, bool]:
    return self_test.check(name, torch.device("cpu"))
