"""Backward passes that have no derivative of their own, and say so when asked for one."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

Gradients = tuple[Tensor | None, ...]


def first_order(backward: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """For a `backward(ctx, saved_tensors, *gradients)` whose forward pass saved all its inputs.

    torch's `once_differentiable` objects only if the incoming gradients are in a graph. Those of
    a linear loss are not, and the second derivative by the inputs would pass for zero.
    """

    @functools.wraps(backward)
    def guarded(ctx: Any, *gradients: Tensor | None) -> Gradients:
        saved = ctx.saved_tensors  # raises if one has been changed in place
        if not torch.is_grad_enabled():  # as it is but for `create_graph=True`
            return backward(ctx, saved, *gradients)
        run = functools.partial(backward, ctx, saved, *gradients)
        results: Gradients = _Final.apply(run, *saved, *gradients)  # type: ignore[no-untyped-call]
        return results

    return guarded


class _Final(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[[], Gradients], *sources: Tensor | None) -> Gradients:
        return tuple(x if x is None else x.detach() for x in run())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError(
            "splatwise's kernels have no second derivatives: a gradient that came through them "
            "cannot be differentiated again. Detach it, or use finite differences"
        )
