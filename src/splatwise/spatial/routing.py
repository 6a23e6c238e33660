"""Sending an unedited model's calls to the device."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from splatwise.backends.webgpu import open_device
from splatwise.core.errors import FallbackWarning
from splatwise.spatial import convolution, pointwise, pooling, resampling
from splatwise.spatial.arguments import Refusal
from splatwise.spatial.resident import Resident
from splatwise.spatial.session import Record, Session

Operator = Callable[..., Tensor]  # takes a session, and then PyTorch's arguments

CURRENT: ContextVar[Session | None] = ContextVar("session", default=None)

# These always go to the device.
_SPATIAL: dict[object, Operator] = {
    F.conv2d: convolution.conv2d,
    F.conv_transpose2d: convolution.conv_transpose2d,
    F.interpolate: resampling.interpolate,
    F.max_pool2d: pooling.max_pool2d,
    F.max_pool2d_with_indices: pooling.max_pool2d,
    torch.max_pool2d: pooling.max_pool2d,
}

# These follow an operand that is there.
_ACTIVATIONS = "relu", "sigmoid", "tanh", "silu", "hardsigmoid", "hardswish"
_POINTWISE: dict[str, Callable[..., Resident]] = {
    **{name: partial(pointwise.activate, name.upper()) for name in _ACTIVATIONS},
    "add": pointwise.add,
    "mul": pointwise.mul,
    "gelu": pointwise.gelu,
    "hardtanh": pointwise.hardtanh,
    "leaky_relu": pointwise.leaky_relu,
    "relu6": pointwise.relu6,
}
# Each way in which PyTorch spells them. A trailing underscore means in place.
_SPELLINGS: dict[object, str] = {
    getattr(owner, spelling): spelling
    for name in _POINTWISE
    for spelling in (name, f"{name}_")
    for owner in (torch, Tensor, F)
    if hasattr(owner, spelling)
}
_POINTWISE["batch_norm"] = pointwise.batch_norm
_SPELLINGS[F.batch_norm] = "batch_norm"  # torch.batch_norm has its arguments in another order

_DROPOUTS = F.dropout, F.dropout2d
_BETWEEN = {*_SPELLINGS, *_DROPOUTS, Tensor.contiguous}


@contextmanager
def on_webgpu(adapter: str = "") -> Iterator[Record]:
    """Run this thread's calls of the spatial operators on WebGPU, and yield a record of them.

    `adapter` is an index or part of a name, and the default is the best one.
    A call that the kernels cannot serve runs in PyTorch, with a `FallbackWarning`.
    """
    session = Session(open_device(adapter))
    token = CURRENT.set(session)
    try:
        with _Router(session):
            yield session.record
    finally:
        CURRENT.reset(token)


class _Router(TorchFunctionMode):
    """Whatever it passes on reaches `Resident`, which downloads the operands."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        # A compiled model has kernels of its own. Of nested contexts, the innermost decides.
        if not torch.compiler.is_compiling() and CURRENT.get() is self._session:
            if func in _SPATIAL:
                return self._spatial(func, args, kwargs)
            if func in _BETWEEN and any(map(self._session.holds, args[:2])) and not _transformed():
                with suppress(Refusal, TypeError):  # the latter for arguments such as `out`
                    return self._between(func, args, kwargs)
        return func(*args, **kwargs)

    def _spatial(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        operator, record = _SPATIAL[func], self._session.record
        name = operator.__name__
        try:
            if _transformed():
                raise Refusal("the kernels take no part in autocast, tracing or torch.func")
            if func is F.max_pool2d_with_indices:
                kwargs = kwargs | {"return_indices": True}  # which it does, whatever it is told
            result = operator(self._session, *args, **kwargs)
        except Refusal as refusal:
            reason = str(refusal)
        else:
            record.ran[name] += 1
            return result
        result = func(*args, **kwargs)  # a call that is simply wrong gets PyTorch's own error
        record.declined[name] += 1
        if record.declined[name] == 1:
            warnings.warn(f"{name} runs in PyTorch, not on WebGPU: {reason}", FallbackWarning, 3)
        return result

    def _between(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        input: Resident = args[0]
        if func in _DROPOUTS and not kwargs["training"]:
            return input
        if func is Tensor.contiguous and input.is_contiguous(*args[1:], **kwargs):
            return input
        if func not in _SPELLINGS:
            raise Refusal("it has work to do, and there is no kernel for that")
        name, settings = _SPELLINGS[func].rstrip("_"), dict(kwargs)
        in_place = settings.pop("inplace", False) or name != _SPELLINGS[func]
        if in_place and not self._session.holds(input):
            raise Refusal("the tensor to be changed is on the host")
        result = _POINTWISE[name](self._session, *args, **settings)
        if in_place:
            if result.shape != input.shape:
                raise Refusal("the tensor to be changed would have to grow")
            input.place, result = result.place, input
        self._session.record.ran[name] += 1
        return result


def _transformed() -> bool:
    """Whether PyTorch is rewriting or recording its operators, and so has to see them."""
    return (
        torch.is_autocast_enabled("cpu")
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )
