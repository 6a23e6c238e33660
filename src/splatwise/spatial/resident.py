"""Tensors whose values stay on the device until PyTorch wants them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from splatwise.backends.webgpu import Buffer, Device

_ATTRIBUTES = "device dtype grad_fn is_cpu is_cuda is_nested layout ndim requires_grad shape"
_METHODS = "__len__ dim is_contiguous is_floating_point ndimension numel size stride"
# What can be asked of a tensor without its values.
_DESCRIPTIONS = {
    *(getattr(Tensor, name).__get__ for name in _ATTRIBUTES.split()),
    *(getattr(Tensor, name) for name in _METHODS.split()),
}


class Place(NamedTuple):
    device: Device
    buffer: Buffer  # in C order, whatever the tensor's strides; never written again
    download: Callable[[Buffer], Tensor]


class Resident(Tensor):
    """Stands for `host`, an ordinary tensor that is not filled until something reads it.

    The values are in one place at a time. Once PyTorch has had `host` there may be views of it,
    so the device's copy is dropped. The stand-in has no memory of its own: code that goes past
    both of PyTorch's hooks fails, where it would otherwise read values that are not there yet.
    """

    host: Tensor
    place: Place | None
    _joined = False

    def __new__(cls, host: Tensor, place: Place) -> "Resident":
        self = Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), dtype=host.dtype, device=host.device
        )
        torch._C._set_throw_on_mutable_data_ptr(self)
        self.host, self.place = host, place
        return self

    def settle(self) -> Tensor:
        """The ordinary tensor, with its values."""
        if place := self.place:
            with torch.inference_mode(self.host.is_inference()):
                self.host.copy_(place.download(place.buffer).view(self.host.shape))
            self.place = None
        return self.host

    def _share_history(self) -> Tensor:
        """`host`, joined to the stand-in in autograd's graph if just one of the two is in it.

        A custom `autograd.Function` passes neither hook, so it is the stand-in that it tracks.
        """
        if not self._joined and self.requires_grad != self.host.requires_grad:
            self._joined = True
            with torch.inference_mode(False), torch.enable_grad():
                if self.requires_grad:
                    self.host = self.clone()
                else:
                    self.copy_(self.host)
        return self.host

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func in _DESCRIPTIONS:
                return func(args[0]._share_history(), *args[1:], **kwargs or {})
            tree_map_only(Resident, Resident._share_history, (args, kwargs))
            result = cls.__torch_dispatch__(func, types, args, kwargs)
            if args and isinstance(args[0], Resident):
                args[0]._share_history()
            return result

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """Reached directly from TorchScript and from C++."""
        args, kwargs = tree_map_only(Resident, Resident.settle, (args, kwargs))
        return func(*args, **kwargs or {})
