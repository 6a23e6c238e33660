"""Between float images and 8-bit pictures."""

from pathlib import Path

from PIL import Image
from torch import Tensor

from splatwise.core.buffers import empty
from splatwise.core.files import atomic_write


def to_floats(pixels: Tensor) -> Tensor:
    """8-bit pixels as a contiguous float32 image, in which white is 1."""
    return (
        empty(*pixels.shape).copy_(pixels) if pixels.is_cpu else pixels.contiguous().float()
    ).div_(255)


def to_picture(image: Tensor) -> Image.Image:
    """Round an image [H, W, 3], where white is 1, to 8 bits."""
    return Image.fromarray((image.clamp(0, 1) * 255).round().byte().cpu().numpy())


def write_png(path: Path, picture: Image.Image) -> None:
    with atomic_write(path) as file:
        picture.save(file, "PNG", compress_level=1)
