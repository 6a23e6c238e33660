"""Launches `kernels/cuda/selective_adam.h`."""

from torch import Tensor
from torch.autograd.graph import increment_version

from splatwise.backends.cuda.launch import Launcher, blocks_for


def selective_adam(
    launch: Launcher,
    tables: tuple[Tensor, Tensor, Tensor],  # the parameter and its moments: contiguous float32
    grad: Tensor,
    visible: Tensor,  # a bool for each row
    lr: float,
    betas: tuple[float, float],
    eps: float,
) -> None:
    (param, exp_avg, exp_avg_sq), (beta1, beta2) = tables, map(float, betas)
    launch(
        *("selective_adam", "SelectiveAdam", blocks_for(param.numel())),
        count=param.numel(),
        width=param.shape[1:].numel(),
        visible=visible.contiguous(),
        grad=grad.contiguous(),
        param=param,
        exp_avg=exp_avg,
        exp_avg_sq=exp_avg_sq,
        lr=float(lr),
        eps=float(eps),
        beta1=beta1,
        beta2=beta2,
        gain1=1 - beta1,
        gain2=1 - beta2,
    )
    for table in tables:
        increment_version(table)  # autograd does not see a kernel's writes
