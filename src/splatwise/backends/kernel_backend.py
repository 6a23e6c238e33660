"""A back end of compiled kernels on torch's tensors: the CPU's, or CUDA's."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import torch
from torch import Tensor

from splatwise.backends.interface import (
    Harmonics,
    Projection,
    RasterInputs,
    RasterSettings,
    Scene,
    Shading,
    Stage,
    TileGrid,
)
from splatwise.backends.intrinsics import Intrinsics
from splatwise.backends.rows import Rows
from splatwise.backends.state import State, Update
from splatwise.backends.step import RenderView, Stepper
from splatwise.backends.tensor_step import Preprocessed, TensorStepper

L = TypeVar("L")  # what launches the kernels


@dataclass(frozen=True, kw_only=True)
class Stages(Generic[L]):
    """The methods of `TensorBackend`, each with the launcher in the place of `self`."""

    cull: Callable[[L, Scene, Projection], Rows]
    project: Callable[[L, Scene, Projection, Rows], Stage]
    localize: Callable[[L, Scene, Rows], Stage]
    cast_rays: Callable[[L, Intrinsics], Tensor]
    locate_eyes: Callable[[L, Tensor], Tensor]
    shade: Callable[[L, Harmonics, Shading, Rows], Stage]
    composite: Callable[[L, RasterInputs, RasterSettings, Rows], Stage]
    trace: Callable[[L, RasterInputs, RasterSettings, Rows, Tensor], tuple[Tensor, Tensor]]
    list_pairs: Callable[[L, Tensor, Tensor, TileGrid], tuple[Tensor, Tensor]]
    l1_ssim_loss: Callable[[L, Tensor, Tensor, float, float], Stage]
    preprocess: Callable[[L, State, RenderView], Preprocessed]
    adam: Callable[[L, State, Tensor, Tensor, Update], int]
    coefficient_types: tuple[torch.dtype, ...] = ()


class KernelBackend(Generic[L]):
    def __init__(self, name: str, launcher: L, stages: Stages[L]) -> None:
        self.name, self.launcher = name, launcher
        self.coefficient_types = stages.coefficient_types
        self.cull = partial(stages.cull, launcher)
        self.project = partial(stages.project, launcher)
        self.localize = partial(stages.localize, launcher)
        self.cast_rays = partial(stages.cast_rays, launcher)
        self.locate_eyes = partial(stages.locate_eyes, launcher)
        self.shade = partial(stages.shade, launcher)
        self.composite = partial(stages.composite, launcher)
        self.trace = partial(stages.trace, launcher)
        self.list_pairs = partial(stages.list_pairs, launcher)
        self.l1_ssim_loss = partial(stages.l1_ssim_loss, launcher)
        self.preprocess = partial(stages.preprocess, launcher)
        self.adam = partial(stages.adam, launcher)

    def most_gaussians(self, pixels: int, channels: int) -> int:
        return sys.maxsize  # it draws in parts if it must

    def memory(self) -> int | None:
        return None

    def hold(self, state: State) -> Stepper:
        return TensorStepper(self, state)
