"""Launches `kernels/cuda/l1_ssim.h`."""

from torch import Tensor

from splatwise.backends.cuda.launch import WARPS, Arguments, Launcher
from splatwise.backends.interface import Gradients, Stage

_PATCH_WIDTH, _PATCH_HEIGHT = 32, 16


def l1_ssim_loss(
    launch: Launcher, image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float
) -> Stage:
    images, height, width, channels = image.shape
    blocks = images * -(-width // _PATCH_WIDTH) * -(-height // _PATCH_HEIGHT)
    settings: Arguments = {"width": width, "height": height, "channels": channels}
    settings |= {"l1_weight": l1_weight / image.numel(), "ssim_weight": ssim_weight / image.numel()}

    def score(x: Tensor, y: Tensor) -> tuple[Tensor, Arguments]:
        """The score, and what its gradient with respect to x starts from."""
        slopes = launch.empty(3, *x.shape) if x.requires_grad else None
        arguments = settings | {"image": x, "target": y, "slopes": slopes}
        scores = launch.empty(blocks * WARPS)
        launch("l1_ssim", "L1Ssim", blocks, **arguments, scores=scores)
        return scores.sum(), arguments

    def gradient(arguments: Arguments, d_score: Tensor) -> Tensor:
        d_image = launch.empty(*image.shape)
        launch("l1_ssim", "L1SsimBackward", blocks, **arguments, d_score=d_score, d_image=d_image)
        return d_image

    value, kept = score(image, target)

    def pullback(d_value: Tensor | None) -> Gradients:
        if d_value is None:
            return None, None
        return (
            gradient(kept, d_value) if image.requires_grad else None,
            gradient(score(target, image)[1], d_value) if target.requires_grad else None,
        )

    return [value], pullback
