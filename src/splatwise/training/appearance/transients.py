"""Discounting what a photo shows and the model does not, after RobustNeRF (Sabour et al., 2023).

The model learns what most photos agree on long before it can draw what one alone shows. A
passer-by is then a whole patch of the wrong colour, while detail that is yet to be learned is
wrong in both directions and cancels out.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, binary_opening
from torch import Tensor
from torch.nn.functional import avg_pool2d

from splatwise.backends.interface import Gradients
from splatwise.backends.step import LossTarget
from splatwise.core.buffers import copy_of, product
from splatwise.ops.stages import differentiable
from splatwise.rendering.planes import Render
from splatwise.training.appearance.base import ImageModule
from splatwise.training.sample import Sample

_CELLS = 64  # along the longer side, about
_FROM = 0.15  # of the run; before that, all of the model is wrong
_USUAL, _TIMES = 0.7, 3.0  # a cell is wrong at so many times this quantile of its photo's errors,
_FIRST_ERROR, _LAST_ERROR = 0.15, 0.05  # and never below an error that falls over the run
# At zero, a blank wall that has no Gaussians yet would never get any. Adam is blind to the size of
# gradients, so what is wrong in every photo is still learned; what others contradict is outvoted.
_WEIGHT = 0.1
_PATCH = np.ones((3, 3), bool)


class Transients(ImageModule):
    """Turns down the gradient in patches that are found anew from each render."""

    def forward(self, render: Render, sample: Sample) -> None:
        if sample.progress < _FROM:
            return
        height, width, _ = render.color.shape
        side = max(round(max(height, width) / _CELLS), 1)
        differences = copy_of(render.color).sub_(sample.photo.detach()).permute(2, 0, 1)
        cells = avg_pool2d(differences[None], side, ceil_mode=True)[0]
        moved = _moved(np.abs(cells.numpy(force=True)).max(0), sample.progress)
        if not moved.any():
            return
        rows = np.where(moved, np.float32(_WEIGHT), 1).repeat(3 * side, 1)[:, : 3 * width]
        weights = torch.from_numpy(rows.repeat(side, 0)[:height]).view(height, width, 3)
        weights = weights.to(sample.device, non_blocking=True)
        render.color = _with_gradient_times(render.color, weights)
        kept = weights[..., :1]
        sample.mask = kept if sample.mask is None else sample.mask * kept  # for other losses

    def fused(self, target: LossTarget, sample: Sample) -> LossTarget | None:
        return target if sample.progress < _FROM else None


def _with_gradient_times(image: Tensor, weights: Tensor) -> Tensor:
    def pullback(gradient: Tensor | None) -> Gradients:
        return [None if gradient is None else product(gradient, weights)]

    return differentiable(lambda: ([image.detach()], pullback), [image])[0]


def _moved(errors: NDArray[np.float32], progress: float) -> NDArray[np.bool_]:
    """The cells in patches of large errors, with a margin."""
    least = _FIRST_ERROR * (_LAST_ERROR / _FIRST_ERROR) ** progress
    wrong = errors > max(least, _TIMES * float(np.quantile(errors, _USUAL)))
    return np.asarray(binary_dilation(binary_opening(wrong, _PATCH), _PATCH))
