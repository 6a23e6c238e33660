"""What the trainer's exchangeable parts have in common."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from splatwise.training.plan import Plan


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor], /) -> Any: ...


class Policy:
    """The base of schedules and densifiers."""

    plan: Plan  # set by the trainer, before any other call

    def state_dict(self) -> Mapping[str, Tensor]:
        """Whatever a resumed run has to remember, as tensors of any shape."""
        return {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take back what `state_dict` gave. The tensors are on the CPU."""


class ImageComponent(torch.nn.Module):
    """The base of losses and image modules. Its parameters and buffers go into checkpoints."""

    planes: Collection[str] = ()  # that it reads, beyond colour and alpha
    lr: float = 1e-3  # Adam's rate for its parameters, read in each step

    def after_step(self, step: int) -> None:
        """Called once the model and this module's parameters have been updated."""
