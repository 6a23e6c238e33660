"""Holding the rendered depth to a prior, until the photos can take over."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from splatwise.captures import View
from splatwise.priors.depth import Priors
from splatwise.rendering.planes import Render
from splatwise.training.losses.base import Loss
from splatwise.training.sample import Sample

# A map counts inversely to its error at the sparse points, as a likelihood would have it.
_USUAL_ERROR, _LEAST_ERROR = 0.025, 0.01
_CACHE_BYTES = 1 << 29


class DepthLoss(Loss):
    """L1 between inverse depths, in which the sky is zero and far things, less sure, count less.

    It fades over the run: a prior is rough, so the photos have the last word.
    """

    planes = ("depth",)

    def __init__(self, priors: Priors, views: Sequence[View], weight: float) -> None:
        super().__init__()
        self._priors, self._views, self._weight = priors, views, weight
        pixels = max(view.camera.width * view.camera.height for view in views)
        self._prior = lru_cache(_CACHE_BYTES // (8 * pixels))(self._resampled)

    def applies(self, sample: Sample) -> bool:
        return self._views[sample.index] in self._priors.fits

    def forward(self, render: Render, sample: Sample) -> Tensor:
        view, size = self._views[sample.index], (sample.camera.width, sample.camera.height)
        prior, known = (x.to(sample.device) for x in self._prior(view, size))
        if sample.mask is not None:
            known = known * (sample.mask[..., 0] == 1)
        fit = self._priors.fits[view]
        trust = fit.typical * _USUAL_ERROR / max(fit.error, _LEAST_ERROR)
        inverse_depth = render.alpha / render.depth.where(render.depth > 0, 1)
        error = ((inverse_depth - prior).abs() * known).mean()
        return self._weight * (1 - sample.progress) * trust * error

    def _resampled(self, view: View, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """The inverse depths [H, W], and 1 where they are known."""
        prior = torch.from_numpy(self._priors.inverse_depth(view, size))
        known = prior.isfinite()
        return prior.where(known, 0), known.float()
