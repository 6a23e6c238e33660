"""One photo of a training step, as image modules and losses see it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from splatwise.backends.photos import pixels_on
from splatwise.core.camera import Camera
from splatwise.core.pictures import to_floats


@dataclass(eq=False)
class Sample:
    """One photo of a step. Image modules may replace its `camera`, `background` and `photo`.

    Attributes:
        camera: At the size that this step trains at. Its `viewmat` and `K` may carry gradients.
        index: The photo's place in `Trainer.cameras()`.
        name: The photo's name in the capture.
        step: The steps done before this one.
        progress: The share of the run that is over, from 0 to 1.
        background: [3], the colour behind the model. None is black.
        stride: It has every so many of the photo's pixels, in each direction.
    """

    camera: Camera
    pixels: Tensor  # [H, W, 3 or 4] uint8 on the CPU, perhaps a view; it must not be changed
    device: torch.device  # of the render
    index: int = 0
    name: str = ""
    step: int = 0
    progress: float = 0.0
    serial: int | None = None  # the photos that the run took before it; None if it is held out
    background: Tensor | None = None
    backdrop: Tensor | None = None  # [H, W, 3], the background where the photo is transparent
    stride: int = 1
    whole: Tensor | None = None  # what `pixels` are taken from, if not themselves

    @cached_property
    def photo(self) -> Tensor:
        """[H, W, 3], from 0 to 1."""
        return to_floats(self._on_device[..., :3])

    @cached_property
    def mask(self) -> Tensor | None:
        """[H, W, 1], from 0 to 1: the photo's mask, or else its alpha, or else None."""
        return to_floats(self._on_device[..., 3:]) if self.pixels.shape[2] == 4 else None

    @cached_property
    def _on_device(self) -> Tensor:
        return pixels_on(self.device, self.pixels)
