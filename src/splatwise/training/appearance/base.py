"""What lies between a model's render and a photo of it."""

from splatwise.backends.step import LossTarget
from splatwise.rendering.planes import Render
from splatwise.training.component import ImageComponent
from splatwise.training.sample import Sample


class ImageModule(ImageComponent):
    """A learned or fixed part of how a photo was taken, in plain PyTorch: an appearance model.

    `prepare` may change the camera or the background before the model is drawn, and `forward`
    the render or the photo before the losses see them. Its parameters are trained by Adam at the
    rate `lr`, and are kept in checkpoints with its buffers.

    Example:
        >>> import torch
        >>> class Flare(ImageModule):
        ...     def __init__(self, photos):
        ...         super().__init__()
        ...         self.veil = torch.nn.Parameter(torch.zeros(photos, 3))
        ...     def forward(self, render, sample):
        ...         render.color = render.color + self.veil[sample.index]
    """

    def prepare(self, sample: Sample) -> None:
        """Called before drawing. It may replace `sample.camera` and `sample.background`."""

    def forward(self, render: Render, sample: Sample) -> None:
        """Called after drawing. It may replace any plane of `render`, and `sample.photo`."""

    def fused(self, target: LossTarget, sample: Sample) -> LossTarget | None:
        """What makes a loss kernel do the work of `forward`, or None if none can."""
        return target if type(self).forward is ImageModule.forward else None
