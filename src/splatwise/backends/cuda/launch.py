"""Calling the kernels of `kernels/cuda` by name, with named arguments."""

import ctypes
import functools
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable
from struct import Struct
from types import NoneType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splatwise.backends.cuda.sources import entry_point
from splatwise.backends.rows import Rows

THREADS, WARPS = 256, 8  # in a block, as in `kernels/cuda/kernel.h`

Arguments = dict[str, Any]
Entry = Callable[[int, int], None]  # runs so many blocks on the `Arguments` at this address


class _Program(NamedTuple):
    entry: Entry
    struct: type[ctypes.Structure]
    pack: Callable[..., bytes]  # the same layout, which it fills far sooner than ctypes does
    # The places of these among its arguments:
    tensors: list[int]
    nulls: list[int]
    tuples: list[int]


class Launcher(ABC):
    """Runs kernels on one device. Each variant is built when it is first launched."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._loaded: dict[str, Entry] = {}  # by source
        self._programs: dict[tuple[object, ...], _Program] = {}  # by the arguments' names and types

    @abstractmethod
    def load(self, source: str, name: str) -> Entry:
        """Build a program from `sources.entry_point`. Errors give its `name`."""

    def __call__(self, header: str, kernel: str, blocks: int, /, **arguments: object) -> None:
        """Tensors are passed as pointers, and None as a null one.

        A tuple of floats, always of one length, travels with the launch and so needs no upload.
        The kernel sees a pointer to it.
        """
        if blocks:
            entry, packed = self.prepare(header, kernel, arguments)
            entry(blocks, ctypes.addressof(packed))

    def call(self, operation: Callable[..., object], *given: object, **named: object) -> None:
        """One of torch's operations, in line with the kernels. It must write in place."""
        operation(*given, **named)

    def prepare(
        self, header: str, kernel: str, arguments: Arguments
    ) -> tuple[Entry, ctypes.Structure]:
        values = [*arguments.values()]
        key = kernel, *arguments, *map(type, values)
        if (program := self._programs.get(key)) is None:
            program = self._programs[key] = self._program(header, kernel, arguments)
        for place in program.tensors:
            tensor = values[place]
            if tensor.device != self.device or not tensor.is_contiguous():
                name = [*arguments][place]
                raise ValueError(f"kernel argument {name}: expected it contiguous on {self.device}")
            values[place] = tensor.data_ptr()
        for place in program.nulls:
            values[place] = 0
        for place in program.tuples:
            values[place] = array("f", values[place]).tobytes()
        return program.entry, program.struct.from_buffer_copy(program.pack(*values))

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(size=shape, dtype=dtype, device=self.device)

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(size=shape, dtype=dtype, device=self.device)

    def fetch(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Start a copy to the host. The function waits for it, but not for what is queued later."""
        copy = tensor.to("cpu", non_blocking=True, copy=True)  # which torch pins
        if not tensor.is_cuda:
            return lambda: copy
        done = torch.cuda.current_stream(self.device).record_event()
        return lambda: done.synchronize() or copy

    def gradient_buffers(self, inputs: Iterable[Tensor | None]) -> list[Tensor | None]:
        """Room for the gradient of each input that wants one."""
        return [self.empty(*x.shape) if x is not None and x.requires_grad else None for x in inputs]

    def camera_shares(self, rows: Rows, values: int) -> Tensor:
        """Room for each warp's share of each camera's gradient, [B, C, warps, values]."""
        return self.zeros(rows.batches, rows.cameras, blocks_for(rows.gaussians) * WARPS, values)

    def _program(self, header: str, kernel: str, arguments: Arguments) -> _Program:
        kinds = {name: _kind(value) for name, value in arguments.items()}
        source = entry_point(header, kernel, {name: x for name, (x, _, _) in kinds.items()})
        if source not in self._loaded:
            self._loaded[source] = self.load(source, kernel)
        layout = {"_fields_": [(name, x) for name, (_, x, _) in kinds.items()]}
        return _Program(
            self._loaded[source],
            type("Arguments", (ctypes.Structure,), layout),
            Struct("".join(code for _, _, code in kinds.values()) + "0P").pack,
            *(
                [place for place, x in enumerate(arguments.values()) if isinstance(x, kind)]
                for kind in (Tensor, NoneType, tuple)
            ),
        )


def _kind(value: object) -> tuple[str, Any, str]:
    """Its type in C++, in ctypes and in `struct`."""
    if value is None or isinstance(value, Tensor):
        return "Pointer", ctypes.c_void_p, "P"
    if isinstance(value, tuple):
        return f"Numbers<{len(value)}>", ctypes.c_float * len(value), f"0f{4 * len(value)}s"
    if isinstance(value, int):
        return "int64", ctypes.c_int64, "q"
    return "float", ctypes.c_float, "f"


@functools.lru_cache(None, typed=True)
def variant(kernel: str, *parameters: object) -> str:
    """The C++ name of a template with these parameters."""
    spelled = (str(x).lower() if isinstance(x, bool) else str(x) for x in parameters)
    return f"{kernel}<{', '.join(spelled)}>"


def blocks_for(threads: int) -> int:
    return -(-threads // THREADS)


def gaussian_blocks(rows: Rows) -> int:
    """The grid of a backward pass; see `kernels/cuda/rows.h`."""
    return rows.batches * blocks_for(rows.gaussians)


def row_starts(rows: Rows) -> Tensor | None:
    """The kernels read only where the images after the first start, so one needs no upload."""
    return rows.device_starts if rows.images > 1 else None


def row_arguments(rows: Rows) -> Arguments:
    return {
        "count": len(rows),
        "gaussians": rows.gaussians,
        "images": rows.images,
        "cameras": rows.cameras,
        "starts": row_starts(rows),
        "ids": rows.packed_ids,
    }
