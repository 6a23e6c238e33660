"""Calls of our kernels as PyTorch custom operators, which `torch.compile` can keep in one graph.

An operator runs the ordinary call, with autograd, on copies of its inputs. The compiler may reuse
the originals' memory, and knows nothing of what a pullback holds. That graph waits here for the
backward operator, which makes it again if it has been dropped.
"""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# Takes the tensors, and the whole numbers, real numbers and words that go with them.
Call = Callable[[Sequence[Tensor], Sequence[int], Sequence[float], str], Sequence[Tensor]]

# Written out, as the oldest torch that is supported cannot infer them from `list[Tensor]`.
_INPUTS = "Tensor[] tensors, bool[] wanted, SymInt[] whole, float[] real, str words"
_FORWARD = f"({_INPUTS}) -> Tensor[]"
_BACKWARD = f"(Tensor ticket, Tensor[] gradients, {_INPUTS}) -> Tensor[]"

_MOST_WAITING = 8  # graphs, some of whose backward passes may never come
_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality, torch._C.DispatchKey.ADInplaceOrView

_tickets = itertools.count()
_waiting: OrderedDict[int, tuple[list[Tensor], Sequence[Tensor]]] = OrderedDict()


def custom_operator(name: str, call: Call, empty_results: Call) -> Call:
    """`empty_results` gives tensors like those of `call`, without looking at any values."""

    @torch.library.custom_op(f"splatwise::{name}", mutates_args=(), schema=_FORWARD)
    def forward(
        tensors: list[Tensor], wanted: list[bool], whole: list[int], real: list[float], words: str
    ) -> list[Tensor]:
        ticket = next(_tickets)
        _, results = graph = _recorded(call, tensors, wanted, whole, real, words)
        if any(wanted):
            _waiting[ticket] = graph
            if len(_waiting) > _MOST_WAITING:
                _waiting.popitem(last=False)
        return [*map(_fresh, results), torch.tensor(ticket, device="cpu")]

    @forward.register_fake
    def _(tensors: list[Tensor], wanted: list[bool], *settings: Any) -> list[Tensor]:
        ticket = torch.empty((), dtype=torch.int64, device="cpu")
        return [*empty_results(tensors, *settings), ticket]

    @torch.library.custom_op(f"splatwise::{name}_backward", mutates_args=(), schema=_BACKWARD)
    def backward(
        ticket: Tensor,
        gradients: list[Tensor],  # of the results that are floats
        tensors: list[Tensor],
        wanted: list[bool],
        whole: list[int],
        real: list[float],
        words: str,
    ) -> list[Tensor]:
        kept = _waiting.pop(int(ticket), None)
        leaves, results = kept or _recorded(call, tensors, wanted, whole, real, words)
        floats = zip((x for x in results if x.is_floating_point()), gradients, strict=True)
        ends, given = zip(*((x, d) for x, d in floats if x.requires_grad), strict=True)
        with _autograd():
            learned = [*itertools.compress(leaves, wanted)]
            found = torch.autograd.grad(ends, learned, given, materialize_grads=True)
        return [*map(_fresh, found)]

    @backward.register_fake
    def _(_: Tensor, __: Any, tensors: list[Tensor], wanted: list[bool], *___: Any) -> list[Tensor]:
        return [x.new_empty(x.shape) for x in itertools.compress(tensors, wanted)]

    def keep(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        tensors, *ctx.settings = inputs
        ctx.floats = [x.is_floating_point() for x in output]
        ctx.save_for_backward(output[-1], *tensors)

    def pullback(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
        ticket, *tensors = ctx.saved_tensors
        given = [*itertools.compress(gradients, ctx.floats)]
        found = iter(backward(ticket, given, tensors, *ctx.settings))
        return [next(found) if x else None for x in ctx.settings[0]], None, None, None, None

    forward.register_autograd(pullback, setup_context=keep)

    def operator(
        tensors: Sequence[Tensor], whole: Sequence[int], real: Sequence[float], words: str
    ) -> Sequence[Tensor]:
        wanted = [x.requires_grad and torch.is_grad_enabled() for x in tensors]
        results: list[Tensor] = forward(list(tensors), wanted, list(whole), list(real), words)
        return results[:-1]

    return operator


def _recorded(
    call: Call, tensors: Sequence[Tensor], wanted: Sequence[bool], *settings: Any
) -> tuple[list[Tensor], Sequence[Tensor]]:
    if not any(wanted):
        return [], call([x.detach() for x in tensors], *settings)
    with _autograd():
        leaves = [_fresh(x).requires_grad_(want) for x, want in zip(tensors, wanted, strict=True)]
        return leaves, call(leaves, *settings)


@contextmanager
def _autograd() -> Iterator[None]:
    """The dispatcher has turned it off within an operator, below the reach of `enable_grad`."""
    with torch._C._PreserveDispatchKeyGuard(), torch.enable_grad():
        for key in _AUTOGRAD:
            torch._C._dispatch_tls_set_dispatch_key_excluded(key, False)
        yield


def _fresh(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)
