"""Adam on the visible Gaussians alone, as in Taming 3DGS (arXiv:2406.15643)."""

import math

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from splatwise.backends import cuda_launcher
from splatwise.backends.cuda.selective_adam import selective_adam

_CPU_BLOCK = 1 << 17  # numbers per pass, so that a block's temporaries stay in the cache


class SelectiveAdam(torch.optim.Adam):
    """Adam without bias correction, which leaves the rows that were not seen exactly as they are.

    Learning rates come from the parameter groups, and are 0.001 where a group has none.
    """

    def __init__(self, params: ParamsT, eps: float, betas: tuple[float, float]) -> None:
        super().__init__(params, eps=eps, betas=betas)

    @torch.no_grad()
    def step(self, visibility: Tensor) -> None:  # type: ignore[override]
        """Update the rows of every parameter [N, ...] where `visibility` [N] is not zero."""
        work = [
            (group, param)
            for group in self.param_groups
            for param in group["params"]
            if param.grad is not None
        ]
        for group, param in work:
            _check_rows("visibility", visibility, param)
            for option in ("weight_decay", "amsgrad", "maximize"):
                if group[option]:
                    raise ValueError(f"SelectiveAdam has no {option}, but a group asks for it")

        visibility = visibility.bool()
        for group, param in work:
            state = self.state[param]
            if not state:
                state["step"] = torch.zeros(())  # never counts, but Adam's loader expects it
                state["exp_avg"] = torch.zeros_like(param)
                state["exp_avg_sq"] = torch.zeros_like(param)
            moments = state["exp_avg"], state["exp_avg_sq"]
            b1, b2 = group["betas"]
            adam(param, param.grad, *moments, visibility, group["lr"], b1, b2, group["eps"])


@torch.no_grad()
def adam(
    param: Tensor,  # [N, ...]
    param_grad: Tensor,  # [N, ...], dense or sparse
    exp_avg: Tensor,  # [N, ...]
    exp_avg_sq: Tensor,  # [N, ...]
    valid: Tensor | None,  # [N], or None for every row
    lr: float,
    b1: float,
    b2: float,
    eps: float,
) -> None:
    """One step of Adam without bias correction, in place, on the `valid` rows."""
    others = {"param_grad": param_grad, "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq}
    for name, tensor in others.items():
        if tensor.shape != param.shape:
            raise ValueError(f"{name} has shape {list(tensor.shape)}; expected {list(param.shape)}")
    if valid is None:
        valid = param.new_ones(len(param), dtype=torch.bool)
    _check_rows("valid", valid, param)

    param_grad, state = param_grad.to_dense(), (param, exp_avg, exp_avg_sq)
    tables = param, param_grad, exp_avg, exp_avg_sq
    plain = all(x.dtype == torch.float32 for x in tables) and all(x.is_contiguous() for x in state)
    if plain and (launch := cuda_launcher(param)):
        flags = valid.to(param.device, torch.bool)
        selective_adam(launch, state, param_grad, flags, lr, (b1, b2), eps)
        return

    visible = valid.flatten().nonzero()[:, 0].to(param.device)
    block = math.ceil(_CPU_BLOCK / max(math.prod(param.shape[1:]), 1))
    for rows in visible.split(block) if param.is_cpu else [visible]:
        value, grad, mean, square = (table.index_select(0, rows) for table in tables)
        # One rounding per operation: torch's fused ones may round by a number's place in a thread.
        mean.mul_(b1).add_(grad * (1 - b1))
        square.mul_(b2).add_(grad.mul_(grad * (1 - b2)))
        value.sub_((mean * lr).div_(square.sqrt().add_(eps)))
        for table, updated in ((param, value), (exp_avg, mean), (exp_avg_sq, square)):
            table.index_copy_(0, rows, updated)


def _check_rows(name: str, flags: Tensor, param: Tensor) -> None:
    if flags.numel() != len(param):
        raise ValueError(
            f"{name} has shape {list(flags.shape)}; expected [{len(param)}], a flag for each row"
        )
