"""A gain for each channel of an image, as a stage on torch's own tensors."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.interface import Gradients
from splatwise.core.buffers import product


def times_gains(image: Tensor, gains: Tensor) -> tuple[list[Tensor], Callable[[Tensor], Gradients]]:
    """`image` [..., W, D] times `gains` [D], which are on the CPU."""
    row = gains.detach().to(image.device).repeat(image.shape[-2], 1)  # so loops run along rows

    def pullback(gradient: Tensor) -> Gradients:
        return product(gradient, row), _channel_dots(gradient.detach(), image.detach())

    return [product(image, row)], pullback


def _channel_dots(a: Tensor, b: Tensor) -> Tensor:
    """[D], on the CPU, in an order that does not follow the thread count."""
    a, b = a.flatten(0, -3), b.flatten(0, -3)
    if not a.is_cpu:
        return (a * b).sum(0).sum(0).cpu()
    return torch.from_numpy(np.einsum("hwd,hwd->wd", a.numpy(), b.numpy()).sum(0))
