"""A stand-in for a GPU's memory, so that tests see what only a second device would show.

Its tensors are CPU tensors that claim the `meta` device. As with CUDA, they do not mix with the
host's and numpy cannot read them. It notes each operation that on a GPU would make the host wait,
or would add floats in no fixed order.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, HOST = torch.device("meta"), torch.device("cpu")

_READ_BACK = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "unique_dim"}
_INDEXING = {"index", "index_put", "_index_put_impl"}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return Memory().__torch_dispatch__(operation, types, arguments, keywords)

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        return self.detach().cpu().numpy() if force else super().numpy()

    def __format__(self, form):
        return format(self.cpu(), form)

    # torch drops the values of a list that is bound for `meta`.
    def new_tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype or self.dtype).to(DEVICE)

    def __getitem__(self, index):
        return super().__getitem__(self._uploaded(index))

    def __setitem__(self, index, value):
        super().__setitem__(self._uploaded(index), value)

    def _uploaded(self, index):
        parts = index if isinstance(index, tuple) else [index]
        return tuple(self.new_tensor(x, torch.int64) if isinstance(x, list) else x for x in parts)


class Memory(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits, self.unordered = [], []  # the operations' names
        self.operations = []  # all those on the device
        self.crossed = 0  # bytes copied to or from the host
        self.allocations = 0  # operations that made a tensor of their own

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or it would be imported, which takes seconds

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        tensors = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, torch.Tensor)]
        reads = any(isinstance(x, Remote) for x in tensors)
        lands = keywords["device"] == DEVICE if keywords.get("device") else reads
        if not (reads or lands):
            return operation(*arguments, **keywords)

        name = operation.overloadpacket.__name__.rstrip("_")
        self.operations.append(name)
        if name == "copy":
            lands = isinstance(arguments[0], Remote)
            reads, queued = isinstance(arguments[1], Remote), any(arguments[2:])
        else:
            queued = keywords.get("non_blocking")
        plain, named = tree_map_only(Remote, lambda x: x.held, (arguments, keywords))
        if name in ("copy", "_to_copy"):
            self.waits += [name] * (reads != lands and not queued and bool(tensors[0].numel()))
            self.crossed += tensors[0].nbytes * (reads != lands)
        elif reads:
            _refuse_mixing(name, tensors)
            self.waits += [name] * _waits(name, plain, named)
            self.unordered += [name] * _is_unordered(name, plain)

        results = operation(*plain, **named | ({"device": HOST} if "device" in named else {}))
        if not lands:
            return arguments[0] if name == "copy" else results
        self.allocations += any(x.alias_info is None for x in operation._schema.returns)
        results = tree_map_only(torch.Tensor, Remote, results)
        return return_and_correct_aliasing(operation, arguments, keywords, results)


@contextmanager
def separate_memory():
    """Within it, tensors can be made on DEVICE and moved there."""
    autocast, generator, tensor = torch.autocast, torch.Generator, torch.tensor

    class Generator(generator):
        """Draws on the host."""

        def __new__(cls, device=HOST):
            return generator()

    stand_ins = {
        "autocast": lambda _, **options: autocast("cpu", **options),
        "Generator": Generator,
        "tensor": lambda *given, device=HOST, **options: tensor(*given, **options).to(device),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch, **stand_ins))
        yield stack.enter_context(Memory())


def _refuse_mixing(name, tensors):
    """Single numbers may come from the host, and so may indices."""
    for place, x in enumerate(tensors):
        is_index = name in _INDEXING and place > 0 and not x.is_floating_point()
        if not (isinstance(x, Remote) or is_index or x.ndim == 0):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")


def _waits(name, arguments, keywords):
    if name in _INDEXING:
        return any(x is not None and x.dtype == torch.bool for x in arguments[1])
    if name == "repeat_interleave":
        return keywords.get("output_size") is None
    return name in _READ_BACK or name == "_linalg_check_errors"


def _is_unordered(name, arguments):
    if name in ("index_add", "scatter_add") and arguments[0].is_floating_point():
        return len(arguments[2].unique()) < arguments[2].numel()
    return name == "cumsum" and arguments[0].is_floating_point()
