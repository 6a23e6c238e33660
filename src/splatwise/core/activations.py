"""Maps between stored and physical values, whose bits do not depend on the thread count."""

import torch
from torch import Tensor


def sigmoid(logits: Tensor) -> Tensor:
    """`torch.sigmoid`, which itself rounds differently at the end of each thread's share."""
    # The clamp keeps infinity out of the gradient.
    return (1 + logits.clamp(min=-80).neg().exp()).reciprocal()


def logit(opacity: float) -> float:
    """The inverse of `sigmoid`, for a threshold. It is infinite at 0 and 1."""
    return float(torch.tensor(opacity, dtype=torch.float64).logit())


def log_transform(x: Tensor) -> Tensor:
    """sign(x) log(1 + |x|): nearly x close to zero, while far values are drawn in."""
    return torch.copysign(x.abs().log1p(), x)


def inverse_log_transform(y: Tensor) -> Tensor:
    """The x whose `log_transform` is `y`."""
    return torch.copysign(y.abs().expm1(), y)
