"""The back ends, and the choice between them."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from splatwise.backends import cuda
from splatwise.backends.cuda.launch import Launcher
from splatwise.backends.families import FAMILIES
from splatwise.backends.interface import Feature
from splatwise.backends.reference import ReferenceBackend
from splatwise.backends.step import TrainingBackend
from splatwise.core.errors import FallbackWarning, InputError

_ALWAYS = ("auto", "reference", "cpu")
_chosen: ContextVar[str | None] = ContextVar("backend", default=None)


def available_backends() -> list[str]:
    """The names that `use_backend` takes on this machine."""
    return list(dict.fromkeys([*_ALWAYS, *(name for kind in FAMILIES for name in _names(kind))]))


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the enclosed calls, and later their backward passes, on the named back end.

    The choice holds for the calling thread, and overrides `SPLATWISE_BACKEND`. A call that the
    back end cannot serve goes to one that can, with a `FallbackWarning`.

    Args:
        name: "auto", which follows the tensors; "reference"; "cpu", or with an instruction set,
            as in "cpu:avx2"; "cuda", or "cuda:ordered" for the same bits on every run; "webgpu",
            or with an adapter's number or a part of its description, as in "webgpu:intel".

    Raises:
        InputError: If this machine has no such back end. See `available_backends`.

    Example:
        >>> with splatwise.use_backend("reference"):
        ...     score = splatwise.ssim(torch.rand(16, 16, 3), torch.rand(16, 16, 3))
    """
    token = _chosen.set(_checked(name))
    try:
        yield
    finally:
        _chosen.reset(token)


def chosen_name() -> str:
    """That of the innermost `use_backend`, or else of SPLATWISE_BACKEND, or else "auto"."""
    return _chosen.get() or _checked(os.environ.get("SPLATWISE_BACKEND") or "auto")


def repeatable(name: str) -> str:
    """The variant of this back end that gives the same bits on every run."""
    variant = FAMILIES[name].repeatable if name in FAMILIES else ""
    return f"{name}:{variant}" if variant else name


def home_device() -> torch.device:
    """Where to put tensors for the chosen back end."""
    family = FAMILIES.get(chosen_name().partition(":")[0])
    return torch.device(family.device_type() if family else "cpu")


def backend_for(tensor: Tensor, *needs: Feature) -> TrainingBackend:
    """The back end for a call that computes on this tensor's device and in its type.

    That is the chosen one if it can serve. Otherwise the call goes, with a warning, to the family
    that is named after the tensor's device, and failing that to the reference.
    """
    if torch._C._are_functorch_transforms_active():
        raise RuntimeError(
            "torch.func's transforms, such as vmap, grad and jacrev, cannot go through splatwise's "
            "kernels: give the call batch axes, and use torch.autograd.grad"
        )
    kind, _, variant = chosen_name().partition(":")
    double, where = tensor.dtype == torch.float64, tensor.device.type
    if kind == "reference" or (kind == "auto" and double):
        return ReferenceBackend()
    if double:
        return _hand_over(f"the {kind} back end does not compute in float64")
    if kind == "auto" or FAMILIES[kind].device_type() != where:
        if where not in FAMILIES:
            return _hand_over(f"there are no kernels for {where} tensors")
        if kind != "auto":
            _warn(f"the {kind} back end does not take {where} tensors; using the {where} one")
        kind, variant = where, ""
    if lacking := [need.value for need in needs if need in FAMILIES[kind].lacks]:
        _warn(f"the {kind} back end lacks {' and '.join(lacking)}; using the cpu one")
        kind, variant = "cpu", ""
    if obstacle := FAMILIES[kind].obstacle() or FAMILIES[kind].refusal(tensor.device):
        return _hand_over(obstacle)
    return FAMILIES[kind].load(tensor.device, variant)


def cuda_launcher(tensor: Tensor) -> Launcher | None:
    """For work that has a kernel only on CUDA, and is left to torch everywhere else."""
    kind, where = chosen_name().partition(":")[0], tensor.device.type
    wanted = kind == "cuda" or (where == "cuda" and kind != "reference")
    platform = cuda.platform
    if not wanted or where != platform.device_type:
        return None
    obstacle = platform.obstacle() or platform.refusal(tensor.device)
    return None if obstacle else platform.launcher(tensor.device)


def _names(kind: str) -> list[str]:
    if kind not in FAMILIES or FAMILIES[kind].obstacle():
        return []
    return [kind, *(f"{kind}:{variant}" for variant in FAMILIES[kind].variants())]


def _checked(name: str) -> str:
    kind, _, variant = name.partition(":")
    if name in _ALWAYS or name in _names(kind):  # which leaves other kinds' drivers asleep
        return name
    if variant and _names(kind) and (spelled := FAMILIES[kind].spell(variant)) != variant:
        return f"{kind}:{spelled}"
    obstacle = FAMILIES[kind].obstacle() if kind in FAMILIES else None
    raise InputError(
        f"there is no back end {name!r} on this machine{f': {obstacle}' if obstacle else ''}; "
        f"choose from {', '.join(available_backends())}"
    )


def _hand_over(reason: str) -> TrainingBackend:
    _warn(f"{reason}; using the slow reference back end")
    return ReferenceBackend()


def _warn(message: str) -> None:
    warnings.warn(message, FallbackWarning, stacklevel=1)
