"""Structural similarity (Wang et al., 2004), with zeros outside the image."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from splatwise.core.rules import SSIM_C1, SSIM_C2, SSIM_RADIUS, SSIM_SIGMA


def ssim(x: Tensor, y: Tensor) -> Tensor:
    """The mean over images [I, H, W, D]."""
    return ssim_map(x, y).mean()


def ssim_map(x: Tensor, y: Tensor) -> Tensor:
    """Each pixel's and channel's, [I D, H, W]."""
    mean_x, mean_y = _blur(x), _blur(y)
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    variances = _blur(x * x + y * y) - squares
    covariance = _blur(x * y) - product
    luminance = (2 * product + SSIM_C1) / (squares + SSIM_C1)
    structure = (2 * covariance + SSIM_C2) / (variances + SSIM_C2)
    return (luminance * structure)[:, 0]


def _blur(images: Tensor) -> Tensor:
    steps = torch.arange(-SSIM_RADIUS, SSIM_RADIUS + 1).to(images)
    taps = (-(steps**2) / (2 * SSIM_SIGMA**2)).softmax(0)
    planes = images.movedim(-1, 1).flatten(0, 1)[:, None]
    planes = conv2d(planes, taps.view(1, 1, -1, 1), padding=(SSIM_RADIUS, 0))
    return conv2d(planes, taps.view(1, 1, 1, -1), padding=(0, SSIM_RADIUS))
