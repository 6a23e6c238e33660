"""Launches `kernels/cpu/l1_ssim.cpp`."""

from torch import Tensor

from splatwise.backends.cpu.launch import Kernels
from splatwise.backends.interface import Gradients, Stage
from splatwise.core.buffers import empty


def l1_ssim_loss(
    kernels: Kernels, image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float
) -> Stage:
    def score(x: Tensor, y: Tensor) -> tuple[float, Tensor | None]:
        """The score, and in the same pass its gradient with respect to x."""
        d_x = empty(*x.shape) if x.requires_grad else None
        sizes = dict(zip(("images", "height", "width", "channels"), x.shape, strict=True))
        weights = {"l1_weight": l1_weight, "ssim_weight": ssim_weight}
        return kernels("l1_ssim_loss", image=x, target=y, d_image=d_x, **sizes, **weights), d_x

    value, *ready = score(image, target)

    def pullback(d_value: Tensor | None) -> Gradients:
        # The first pass gives its gradient away, to be added to or zeroed. Any other makes its own.
        d_image = ready.pop() if ready else score(image, target)[1]
        d_target = score(target, image)[1] if target.requires_grad else None  # it is symmetric
        return [scaled(d, d_value) for d in (d_image, d_target)]

    def scaled(d: Tensor | None, factor: Tensor | None) -> Tensor | None:
        if d is None or factor is None:
            return None
        return d if factor.item() == 1 else d.mul_(factor)

    return [image.new_tensor(value)], pullback
