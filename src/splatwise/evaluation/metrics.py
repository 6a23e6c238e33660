"""How close a render is to a photo."""

from torch import Tensor


def psnr(image: Tensor, target: Tensor) -> Tensor:
    """Peak signal-to-noise ratio in dB, a scalar, of two float images in which white is 1."""
    if image.shape != target.shape:
        raise ValueError(f"image is {list(image.shape)} but target is {list(target.shape)}")
    if not (image.is_floating_point() and target.is_floating_point()):
        raise TypeError(f"expected float images, not {image.dtype} and {target.dtype}")
    return -10 * (image - target).square().mean().log10()
