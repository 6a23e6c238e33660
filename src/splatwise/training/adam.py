"""Adam for what the kernels do not step: attributes, and the parameters of losses and modules."""

from collections.abc import Mapping

import torch
from torch import Tensor

_EPS = 1e-15


@torch.no_grad()
def adam_step(
    values: Tensor,
    gradient: Tensor,
    moments: tuple[Tensor, Tensor],
    count: int,  # from 1
    rate: float,
    betas: tuple[float, float] = (0.9, 0.999),
) -> None:
    """In place. torch's own has fused operations, whose rounding follows the thread count."""
    (first, second), (beta1, beta2) = moments, betas
    gradient = gradient.where(gradient.square().isfinite(), 0)
    first.mul_(beta1).add_(gradient * (1 - beta1))
    second.mul_(beta2).add_(gradient.square().mul_(1 - beta2))
    size = (second / (1 - beta2**count)).sqrt_().add_(_EPS)
    values -= (first / size).mul_(rate / (1 - beta1**count))


class ModuleAdam:
    """Steps the parameters of a module that got a gradient, and clears that."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._parameters = {name: x for name, x in module.named_parameters() if x.requires_grad}
        self._state = {}
        for name, x in self._parameters.items():
            self._state[f"{name}/moments"] = x.new_zeros(2, *x.shape)
            self._state[f"{name}/count"] = torch.zeros((), dtype=torch.int64)

    def step(self, rate: float) -> None:
        for name, x in self._parameters.items():
            if x.grad is not None:
                first, second = self._state[f"{name}/moments"]
                count = int(self._state[f"{name}/count"].add_(1))
                adam_step(x, x.grad.to_dense(), (first, second), count, rate)
                x.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        return self._state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, x in self._state.items():
            x.copy_(state[name])
