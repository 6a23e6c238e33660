"""How close a render is to a photo."""

from torch import Tensor


def psnr(image: Tensor, target: Tensor) -> Tensor:
    """The peak signal-to-noise ratio (PSNR) of an image against a target.

    Args:
        image: Floats of any shape, with white at 1. They are not clamped.
        target: The same shape.

    Returns:
        A scalar in dB, infinite for equal images. A batch gives the PSNR of its mean squared
        error, which is not the mean of its images' PSNRs.

    Example:
        >>> round(splatwise.psnr(torch.full((4, 4, 3), 0.9), torch.ones(4, 4, 3)).item(), 2)
        20.0
    """
    if image.shape != target.shape:
        raise ValueError(f"image is {list(image.shape)} but target is {list(target.shape)}")
    if not (image.is_floating_point() and target.is_floating_point()):
        raise TypeError(f"expected float images, not {image.dtype} and {target.dtype}")
    return -10 * (image - target).square().mean().log10()
