"""Losses on a render, and the usual one."""

from torch import Tensor

from splatwise.ops.losses import photometric_loss
from splatwise.rendering.planes import Render
from splatwise.training.component import ImageComponent
from splatwise.training.sample import Sample


class Loss(ImageComponent):
    """A term of the training loss, in plain PyTorch. It runs on every back end.

    `planes` names what it reads of a `Render` beyond `color` and `alpha`: "depth", "median_depth",
    "normals", "distortion", or attributes of the model. Its parameters are trained by Adam at the
    rate `lr`, and are kept in checkpoints with its buffers.

    Example:
        >>> class Solid(Loss):
        ...     def forward(self, render, sample):
        ...         return 0.01 * (render.alpha * (1 - render.alpha)).mean()
    """

    def applies(self, sample: Sample) -> bool:
        """Whether it counts for this photo in this step. If not, its planes are not drawn."""
        return True

    def forward(self, render: Render, sample: Sample) -> Tensor:
        """A scalar. The image modules have been applied to both arguments."""
        raise NotImplementedError(f"{type(self).__name__} has no forward(render, sample)")


class PhotometricLoss(Loss):
    """The usual loss: (1 - ssim_weight) L1 + ssim_weight (1 - SSIM), between render and photo."""

    def __init__(self, ssim_weight: float = 0.2) -> None:
        super().__init__()
        if not 0 <= ssim_weight <= 1:
            raise ValueError(f"ssim_weight is {ssim_weight}; expected 0 to 1")
        self.ssim_weight = ssim_weight

    def forward(self, render: Render, sample: Sample) -> Tensor:
        return photometric_loss(render.color, sample.photo, self.ssim_weight)
