"""How alike two images are."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from splatwise.backends import backend_for
from splatwise.backends.reference.l1_ssim import ssim_map
from splatwise.core.rules import SSIM_RADIUS
from splatwise.ops.checks import ArgumentChecker, side
from splatwise.ops.compiling import custom_operator
from splatwise.ops.stages import differentiable


def ssim(image: Tensor, target: Tensor) -> Tensor:
    """The mean structural similarity (SSIM) of two images, differentiably.

    The window is an 11x11 Gaussian of sigma 1.5 that sees zeros outside the image.

    Args:
        image: [..., H, W, D] floats, with white at 1. The channels come last.
        target: The same shape and device.

    Returns:
        A scalar: the mean over images, pixels and channels. It is 1 for equal images.

    Example:
        >>> image = torch.rand(48, 64, 3)
        >>> round(splatwise.ssim(image, image).item(), 3)
        1.0
    """
    return _compare(image, target, l1_weight=0.0, ssim_weight=1.0)


def photometric_loss(image: Tensor, target: Tensor, ssim_weight: float = 0.2) -> Tensor:
    """The usual training loss, (1 - ssim_weight) L1 + ssim_weight (1 - SSIM), in one kernel.

    Args:
        image: [..., H, W, D] floats, with white at 1. The channels come last.
        target: The same shape and device.
        ssim_weight: The share of `ssim`, from 0 to 1.

    Returns:
        A scalar: the mean over images, pixels and channels. Both images can take its gradient.

    Example:
        >>> image = torch.full((48, 64, 3), 0.25, requires_grad=True)
        >>> loss = splatwise.photometric_loss(image, torch.ones(48, 64, 3), ssim_weight=0)
        >>> round(loss.item(), 3)
        0.75
        >>> loss.backward()
    """
    return ssim_weight + _compare(image, target, 1 - ssim_weight, -ssim_weight)


def inner_ssim(image: Tensor, target: Tensor) -> Tensor:
    """`ssim` over the pixels whose windows lie inside the image: the whole, less a rim.

    The kernel does the whole, and PyTorch the four strips that the rim's windows cover.
    """
    (height, width), r = image.shape[-3:-1], SSIM_RADIUS
    if min(height, width) <= 2 * r:
        raise ValueError(f"the images are {width}x{height}; expected over {2 * r} pixels a side")
    total, count = ssim(image, target) * image.numel(), image.numel() // (height * width)
    pair = torch.stack([image, target]).to(total.dtype).view(2, -1, *image.shape[-3:])
    rows = torch.cat([pair[:, :, : 2 * r], pair[:, :, -2 * r :].flip(2)], 1)
    columns = torch.cat([pair[:, :, :, : 2 * r], pair[:, :, :, -2 * r :].flip(3)], 1)
    rim = ssim_map(*rows)[:, :r].sum() + ssim_map(*columns)[:, r:-r, :r].sum()
    return (total - rim) / (count * (height - 2 * r) * (width - 2 * r))


def _compare(image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        return _operator([image, target], [0], [float(l1_weight), float(ssim_weight)], "")[0]
    checker = ArgumentChecker("image", image)
    x = checker.colors("image", image, (*image.shape[:-3], "H", "W", "D"))
    y = checker.floats("target", target, tuple(image.shape))
    if not x.numel():
        raise ValueError(f"image has shape {list(x.shape)}; expected at least one pixel")
    side("the longer side of image", max(x.shape[-3:-1]))
    x, y = x.view(-1, *x.shape[-3:]), y.view(-1, *x.shape[-3:])
    backend = backend_for(x)
    return differentiable(lambda: backend.l1_ssim_loss(x, y, l1_weight, ssim_weight), (x, y))[0]


def _empty_score(images: Sequence[Tensor], *_: Any) -> Sequence[Tensor]:
    return [images[0].new_empty((), dtype=torch.promote_types(images[0].dtype, torch.float32))]


_operator = custom_operator(
    "l1_ssim", lambda pair, _, weights, __: [_compare(pair[0], pair[1], *weights)], _empty_score
)
