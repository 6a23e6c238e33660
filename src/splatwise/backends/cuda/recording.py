"""Noting launches in place of making them."""

import ctypes
import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from splatwise.backends.cuda.launch import Entry, Launcher
from splatwise.backends.replay import Arena


class Recorder(Launcher):
    """A `Recording` of all that it is asked to launch, on buffers from an arena of bytes."""

    def __init__(self, launcher: Launcher, arena: Arena[Tensor], varying: Collection[str]) -> None:
        super().__init__(launcher.device)
        self._launcher, self._varying, self._take = launcher, varying, arena.rewound()
        self._calls: list[Callable[[], object]] = []
        self._fields: list[tuple[ctypes.Structure, str]] = []  # that vary
        self._kept: list[object] = []  # what the calls hold the addresses of

    def load(self, source: str, name: str) -> Entry:
        return self._launcher.load(source, name)

    def __call__(self, header: str, kernel: str, blocks: int, /, **arguments: object) -> None:
        entry, packed = self._launcher.prepare(header, kernel, arguments)
        self._calls.append(partial(entry, blocks, ctypes.addressof(packed)))
        self._fields += [(packed, name) for name in arguments if name in self._varying]
        self._kept += [packed, *(x for name, x in arguments.items() if name not in self._varying)]

    def call(self, operation: Callable[..., object], *given: object, **named: object) -> None:
        self._calls.append(partial(operation, *given, **named))

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        return self._take(size)[:size].view(dtype).view(shape)

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        self.call((room := self.empty(*shape, dtype=dtype)).zero_)
        return room

    def replay(self, changes: Mapping[str, Any]) -> None:
        for packed, name in self._fields:
            value = changes[name]
            setattr(packed, name, value.data_ptr() if isinstance(value, Tensor) else value)
        for call in self._calls:
            call()
