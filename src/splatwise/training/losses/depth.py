"""Holding the rendered depth to a prior, until the photos can take over."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from splatwise.backends.interface import Gradients
from splatwise.captures import View
from splatwise.core.buffers import copy_of, product
from splatwise.ops.stages import differentiable
from splatwise.priors.depth import Priors, map_size
from splatwise.rendering.planes import Render
from splatwise.training.losses.base import Loss
from splatwise.training.sample import Sample

# A map counts inversely to its error at the sparse points, as a likelihood would have it.
_USUAL_ERROR, _LEAST_ERROR = 0.025, 0.01
_KEPT = 400  # maps, of at most 1.6 MB each


class DepthLoss(Loss):
    """L1 between inverse depths, in which the sky is zero and far things, less sure, count less.

    It fades over the run: a prior is rough, so the photos have the last word.
    """

    planes = ("depth",)

    def __init__(self, priors: Priors, views: Sequence[View], weight: float) -> None:
        super().__init__()
        self._priors, self._views, self._weight = priors, views, weight
        self._prior = lru_cache(_KEPT)(self._fitted)

    def applies(self, sample: Sample) -> bool:
        return self._views[sample.index] in self._priors.fits

    def forward(self, render: Render, sample: Sample) -> Tensor:
        view = self._views[sample.index]
        prior = self._prior(view).to(sample.device, non_blocking=True)
        if prior.shape != render.depth.shape:
            prior = interpolate(prior[None, None], render.depth.shape, mode="nearest-exact")[0, 0]
        if sample.mask is not None:
            prior = prior.where(sample.mask[..., 0] == 1, torch.nan)
        fit = self._priors.fits[view]
        trust = fit.typical * _USUAL_ERROR / max(fit.error, _LEAST_ERROR)
        error = inverse_depth_l1(render.depth, render.alpha, prior)
        return self._weight * (1 - sample.progress) * trust * error

    def _fitted(self, view: View) -> Tensor:
        return torch.from_numpy(self._priors.inverse_depth(view, map_size(view)))


def inverse_depth_l1(depth: Tensor, alpha: Tensor, prior: Tensor) -> Tensor:
    """The mean of |alpha / depth - prior| over [H, W]. Where the prior is NaN, that counts as 0.

    Autograd would take four times as long, most of it in touching fresh memory.
    """
    per_alpha = copy_of(depth).reciprocal_().nan_to_num_(posinf=0)  # no depth: no alpha either
    inverse_depth = product(alpha, per_alpha)
    errors = copy_of(inverse_depth).sub_(prior).nan_to_num_(0, 0, 0)
    slopes = copy_of(errors).sign_().mul_(per_alpha)  # by alpha

    def pullback(gradient: Tensor | None) -> Gradients:
        if gradient is None:
            return None, None
        d_alpha = product(slopes, gradient / slopes.numel())
        return product(d_alpha, inverse_depth).neg_(), d_alpha

    return differentiable(lambda: ([errors.abs_().mean()], pullback), (depth, alpha))[0]
