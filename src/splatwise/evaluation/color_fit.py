"""Fitting a render's colours to a photo's, so that a score is blind to how the photo was taken."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.floating[Any]]

_MOST_PIXELS = 50_000  # that the fit looks at


def fit_colors(image: Tensor, photo: Tensor, weights: Tensor | None = None) -> Tensor:
    """`image` [H, W, 3] as near to `photo` as exposure, white balance, tone and vignetting get it.

    Each channel is fitted by least squares as a sum of red, green, blue, a constant, its own
    square, and itself times each radial term. Both images are already times any `weights`.
    """
    ours, theirs = image.numpy(force=True), photo.numpy(force=True)
    height, width, _ = ours.shape
    x, y = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in (width, height))
    radial = radial_terms(x, y[:, None], width / height)
    constant = np.ones_like(radial[0]) if weights is None else weights.numpy(force=True)[..., 0]
    planes = np.ascontiguousarray(ours.transpose(2, 0, 1))
    some = np.s_[:: int((height * width / _MOST_PIXELS) ** 0.5) + 1]

    fitted = planes.copy()
    for channel, own in enumerate(planes):
        terms = [*planes, constant, own * own, *(own * term for term in radial)]
        columns = [term[some, some].ravel() for term in (*terms, theirs[..., channel] - own)]
        # By `einsum`, as BLAS adds in an order that follows the thread count.
        sums = np.einsum("in,jn->ij", *[np.array(columns, np.float64)] * 2)
        factors = np.linalg.lstsq(sums[:-1, :-1], sums[:-1, -1], rcond=1e-10)[0]
        for factor, term in zip(factors.tolist(), terms, strict=True):
            fitted[channel] += factor * term
    return torch.from_numpy(fitted.clip(0, constant)).permute(1, 2, 0).to(image.device)


def radial_terms(x: Floats, y: Floats, aspect: float | Floats) -> tuple[Floats, Floats]:
    """r^2 and r^4, less their means over the picture. r is 0 at its centre and 1 in its corners.

    `x` and `y` go from 0 to 1 across a picture that is `aspect` times as wide as it is high.
    """
    across = aspect**2 / (1 + aspect**2)
    down = 1 - across
    squares = across * (2 * x - 1) ** 2 + down * (2 * y - 1) ** 2
    return squares - 1 / 3, squares**2 - ((across**2 + down**2) / 5 + 2 * across * down / 9)
