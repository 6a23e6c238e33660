"""Tensors that never change, such as the cameras' planes, and so go to a device only once."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_copies = WeakIdKeyDictionary()  # of each constant, by device


def on_device(constant: Tensor, device: torch.device) -> Tensor:
    """`constant.to(device)`, kept there for as long as `constant` lives."""
    if constant.device == device:
        return constant
    copies: dict[torch.device, Tensor] = _copies.setdefault(constant, {})
    if device not in copies:
        copies[device] = constant.to(device)
    return copies[device]
