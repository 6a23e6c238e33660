"""Holding the rendered depth to a prior, until the photos can take over."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from splatwise.captures import View
from splatwise.priors.depth import Priors

# A map counts inversely to its error at the sparse points, as a likelihood would have it.
_USUAL_ERROR, _LEAST_ERROR = 0.025, 0.01


def depth_weight(given: float | None, done: float) -> float:
    """It fades over the run: a prior is rough, so the photos have the last word."""
    return (1.0 if given is None else given) * (1 - done)


@dataclass(frozen=True)
class DepthLoss:
    """L1 between inverse depths, in which the sky is zero and far things, less sure, count less."""

    inverse_depth: Tensor  # [H, W]
    weights: Tensor  # [H, W]; zero where the depth is unknown

    @classmethod
    def of(cls, priors: Priors, view: View, photo: Tensor, weight: float) -> Self:
        """`photo` is uint8 [H, W, 3], or [H, W, 4] with a mask or alpha."""
        height, width = photo.shape[:2]
        inverse_depth = torch.from_numpy(priors.inverse_depth(view, (width, height)))
        known = inverse_depth.isfinite() & (photo[..., 3:] == 255).all(-1)
        line = priors.fits[view]
        weight *= line.typical * _USUAL_ERROR / max(line.error, _LEAST_ERROR)
        return cls(inverse_depth.where(known, 0), known * weight)

    def __call__(self, depth: Tensor, alpha: Tensor) -> Tensor:
        """Of the expected depth and the alpha, each [H, W]."""
        inverse_depth = alpha / depth.where(depth > 0, 1)
        return (
            (inverse_depth - self.inverse_depth.to(depth)).abs() * self.weights.to(depth)
        ).mean()
