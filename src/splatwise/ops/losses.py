"""How alike two images are."""

from torch import Tensor

from splatwise.backends import backend_for
from splatwise.ops.checks import ArgumentChecker, side
from splatwise.ops.stages import differentiable


def ssim(image: Tensor, target: Tensor) -> Tensor:
    """Mean structural similarity of [..., H, W, D] images whose values span 0 to 1.

    The window is an 11x11 Gaussian of sigma 1.5 that sees zeros outside the image.
    """
    return _compare(image, target, l1_weight=0.0, ssim_weight=1.0)


def photometric_loss(image: Tensor, target: Tensor, ssim_weight: float = 0.2) -> Tensor:
    """The training loss (1 - ssim_weight) L1 + ssim_weight (1 - SSIM) on [..., H, W, D] images."""
    return ssim_weight + _compare(image, target, 1 - ssim_weight, -ssim_weight)


def _compare(image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float) -> Tensor:
    checker = ArgumentChecker("image", image)
    x = checker.colors("image", image, (*image.shape[:-3], "H", "W", "D"))
    y = checker.floats("target", target, tuple(image.shape))
    if not x.numel():
        raise ValueError(f"image has shape {list(x.shape)}; expected at least one pixel")
    side("the longer side of image", max(x.shape[-3:-1]))
    x, y = x.view(-1, *x.shape[-3:]), y.view(-1, *x.shape[-3:])
    backend = backend_for(x)
    return differentiable(lambda: backend.l1_ssim_loss(x, y, l1_weight, ssim_weight), (x, y))[0]
