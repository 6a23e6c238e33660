"""Launches `kernels/cuda/l1_ssim.h`."""

from torch import Tensor

from splatwise.backends.cuda.launch import WARPS, Arguments, Launcher
from splatwise.backends.interface import Gradients, Stage

_PATCH_WIDTH, _PATCH_HEIGHT = 32, 16


class Comparison:
    """`scores` add up to the loss. With `slopes`, it also has a gradient by the image."""

    def __init__(
        self,
        launch: Launcher,
        image: Tensor,
        target: Tensor,
        l1_weight: float,
        ssim_weight: float,
        slopes: bool,
    ) -> None:
        images, height, width, channels = self._shape = image.shape
        self._launch = launch
        self._blocks = images * -(-width // _PATCH_WIDTH) * -(-height // _PATCH_HEIGHT)
        self._arguments: Arguments = {
            "width": width,
            "height": height,
            "channels": channels,
            "l1_weight": l1_weight / image.numel(),
            "ssim_weight": ssim_weight / image.numel(),
            "image": image,
            "target": target,
            "slopes": launch.empty(3, *image.shape) if slopes else None,
        }
        self.scores = launch.empty(self._blocks * WARPS)
        launch("l1_ssim", "L1Ssim", self._blocks, **self._arguments, scores=self.scores)

    def gradient(self, d_score: Tensor | tuple[float], weights: Tensor | None = None) -> Tensor:
        d_image = self._launch.empty(*self._shape)
        given = self._arguments | {"d_score": d_score, "weights": weights, "d_image": d_image}
        self._launch("l1_ssim", "L1SsimBackward", self._blocks, **given)
        return d_image


def l1_ssim_loss(
    launch: Launcher, image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float
) -> Stage:
    def compared(x: Tensor, y: Tensor) -> Comparison:
        return Comparison(launch, x, y, l1_weight, ssim_weight, slopes=x.requires_grad)

    comparison = compared(image, target)

    def pullback(d_value: Tensor | None) -> Gradients:
        if d_value is None:
            return None, None
        return (
            comparison.gradient(d_value) if image.requires_grad else None,
            compared(target, image).gradient(d_value) if target.requires_grad else None,
        )

    return [comparison.scores.sum()], pullback
