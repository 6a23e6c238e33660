"""Calling the compiled kernels."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splatwise.backends.rows import Rows
from splatwise.core.buffers import empty


class Kernels:
    """One build of the kernels. They take named arguments and check each array's type and size."""

    def __init__(self, extension: ModuleType) -> None:
        self._extension = extension
        self.tile_width: int = extension.tile_width  # the compositor's own tiles, in pixels
        self.tile_height: int = extension.tile_height

    def __call__(self, kernel: str, /, **arguments: object) -> Any:
        arrays = {
            name: as_array(value) if isinstance(value, Tensor) else value
            for name, value in arguments.items()
        }
        return getattr(self._extension, kernel)(threads=torch.get_num_threads(), **arrays)


def as_array(tensor: Tensor) -> NDArray[Any]:
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def gradient_buffers(inputs: Iterable[Tensor | None]) -> list[Tensor | None]:
    """Room for the gradient of each input that wants one."""
    return [empty(*x.shape) if x is not None and x.requires_grad else None for x in inputs]


def row_arguments(rows: Rows) -> dict[str, object]:
    return {
        "batches": rows.batches,
        "cameras": rows.cameras,
        "gaussians": rows.gaussians,
        "starts": np.array(rows.starts, np.int64),
        "ids": rows.packed_ids,
    }
