"""Making "cuda" mean the CPU, for programs that name it on a machine without it.

torch's functions are wrapped, since a `TorchFunctionMode` would reach neither other threads nor
backward passes. `torch.cuda.is_available()` stays false, which torch itself relies on.
"""

import time
from abc import ABCMeta
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from inspect import isfunction
from types import SimpleNamespace
from typing import Any

import psutil
import torch
import torch.distributed
from torch.jit._builtins import _register_builtin
from torch.utils._device import _device_constructors

_MORE_FACTORIES = "normal", "from_file", "empty_permuted", "range"
_TYPES = "Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"
_IDLE = ("synchronize", "empty_cache", "set_device", "ipc_collect")
_RESETS = ("reset_peak_memory_stats", "reset_max_memory_allocated")


def send_cuda_to_cpu() -> None:
    factories = {x.__name__ for x in _device_constructors()} | {*_MORE_FACTORIES}
    for name in [x for x in vars(torch) if x in factories or x.endswith("_like")]:
        setattr(torch, name, wrapper := _on_cpu(getattr(torch, name)))
        _register_builtin(wrapper, f"aten::{name}")
    for name in [x for x in dir(torch.Tensor) if x.startswith("new_")]:
        setattr(torch.Tensor, name, _on_cpu(getattr(torch.Tensor, name)))
    for owner, name, position in [
        (torch.Tensor, "to", 1),
        (torch, "set_default_device", 0),
        (torch.serialization, "default_restore_location", 1),
    ]:
        setattr(owner, name, _on_cpu(getattr(owner, name), position))

    # The compiler of older torch, which optimizers import, checks these two's abstract bases.
    for theirs, ours in [(torch.cuda.Event, _Event), (torch.cuda.Stream, _Stream)]:
        for base in theirs.__mro__:
            if isinstance(base, ABCMeta):
                base.register(ours)

    stand_ins: list[tuple[object, dict[str, object]]] = [
        (torch, {"Generator": _Generator}),
        (torch.Tensor, {"cuda": _itself, "pin_memory": _itself, "record_stream": _nothing}),
        (torch.cuda, {f"{name}Tensor": getattr(torch, f"{name}Tensor") for name in _TYPES}),
        (torch.cuda, dict.fromkeys(_IDLE + _RESETS, _nothing) | _queries()),
        (torch.cuda.nvtx, dict.fromkeys(["range_push", "range_pop", "mark"], _nothing)),
        (torch.cuda, {"Event": _Event, "device": _NoContext, "stream": _NoContext}),
        (torch.cuda, {"Stream": _Stream, "current_stream": _Stream, "default_stream": _Stream}),
    ]
    if torch.distributed.is_available():
        start = _by_gloo(torch.distributed.init_process_group)
        stand_ins.append((torch.distributed, {"init_process_group": start}))
    for holder, members in stand_ins:
        for name, member in members.items():
            setattr(holder, name, _distinct(member) if isfunction(member) else member)


def _distinct(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch._dynamo, which optimizers import, refuses one function under two of torch's names."""
    return wraps(function)(lambda *arguments, **named: function(*arguments, **named))


def _moved(device: Any) -> Any:
    """A bare number is a CUDA device too."""
    named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return "cpu" if named or type(device) is int else device


def _on_cpu(function: Callable[..., Any], position: int | None = None) -> Callable[..., Any]:
    """Its device is the argument of that name, or the one at `position`."""

    @wraps(function)
    def wrapper(*arguments: Any, **named: Any) -> Any:
        if "device" in named:
            named["device"] = _moved(named["device"])
        elif position is not None and position < len(arguments):
            arguments = (
                *arguments[:position],
                _moved(arguments[position]),
                *arguments[position + 1 :],
            )
        if "pin_memory" in named:
            named["pin_memory"] = False
        return function(*arguments, **named)

    return wrapper


def _by_gloo(start: Callable[..., None]) -> Callable[..., None]:
    @wraps(start)
    def wrapper(backend: str | None = None, *arguments: Any, **named: Any) -> None:
        start("gloo" if backend == "nccl" else backend, *arguments, **named | {"device_id": None})

    return wrapper


def _queries() -> dict[str, object]:
    """Resident memory stands for what is allocated. Its peak is the most that a query has seen."""
    peak = 0

    def used(*_: object, **__: object) -> int:
        nonlocal peak
        peak = max(peak, now := int(psutil.Process().memory_info().rss))
        return now

    def most(*_: object, **__: object) -> int:
        return max(used(), peak)

    memory = psutil.virtual_memory
    return {
        **dict.fromkeys(["memory_allocated", "memory_reserved"], used),
        **dict.fromkeys(["max_memory_allocated", "max_memory_reserved"], most),
        "mem_get_info": lambda device=None: (memory().available, memory().total),
        "current_device": lambda: 0,
        "get_device_name": lambda device=None: "CPU",
        "get_device_properties": lambda device=None: SimpleNamespace(
            name="CPU", total_memory=memory().total, major=0, minor=0
        ),
    }


def _nothing(*_: object, **__: object) -> None:
    pass


def _itself(tensor: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
    return tensor


class _NoContext(nullcontext[None]):
    def __init__(self, _: object) -> None:
        super().__init__()


class _Stream:
    """All work on the CPU is done by the time that its call returns."""

    __init__ = synchronize = wait_stream = wait_event = _nothing

    def record_event(self, event: "_Event | None" = None) -> "_Event":
        (event := event or _Event()).record()
        return event

    def query(self) -> bool:
        return True


class _Event:
    __init__ = synchronize = wait = _nothing

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: "_Event") -> float:
        """In milliseconds."""
        return 1000 * (end_event._time - self._time)


_TorchGenerator = torch.Generator


class _LikeGenerator(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _TorchGenerator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return _TorchGenerator(_moved(device))


class _Generator(metaclass=_LikeGenerator):
    pass
