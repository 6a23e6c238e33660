"""Fitting a similarity to places of which a few are wrong."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

_TRIALS = 200
_OUTLIER = 5  # standard deviations


class Similarity(NamedTuple):
    scale: float
    rotation: Array  # [3, 3]
    shift: Array  # [3]

    def __call__(self, points: Array) -> Array:
        return self.scale * points @ self.rotation.T + self.shift

    @property
    def matrix(self) -> Array:
        """[4, 4]"""
        return np.vstack([np.column_stack([self.scale * self.rotation, self.shift]), [0, 0, 0, 1]])

    @property
    def up(self) -> Array:
        """The direction that becomes z."""
        return np.array(self.rotation[2])


def procrustes(source: Array, target: Array, up: Array | None = None) -> Similarity:
    """Least squares (Umeyama). `up` is drawn towards z, as a pair of points that long would be."""
    ours, theirs = source - source.mean(axis=0), target - target.mean(axis=0)
    covariance = theirs.T @ ours
    size = np.square(ours).sum() or 1.0
    pull = 0 if up is None else np.outer([0, 0, np.linalg.norm(up)], up)
    left, _, right = np.linalg.svd(
        covariance * np.sqrt(size / (np.square(theirs).sum() or 1)) + pull
    )
    rotation = left * [1, 1, np.sign(np.linalg.det(left @ right))] @ right
    scale = float((rotation * covariance).sum() / size)
    return Similarity(scale, rotation, target.mean(axis=0) - scale * rotation @ source.mean(axis=0))


def consensus(source: Array, target: Array, tolerance: float) -> Mask:
    """[N]: the places that agree, by least median of squares. Those within `tolerance` all do."""
    rng, count = np.random.default_rng(0), len(source)
    triples = (rng.choice(count, 3, replace=False) for _ in range(_TRIALS))
    fits = (procrustes(source[triple], target[triple]) for triple in triples)
    misses = (np.linalg.norm(fit(source) - target, axis=1) for fit in fits)
    rank = min((count + 3) // 2, count - 1 - (count > 3))  # past the three that were fitted
    best = min(misses, key=lambda miss: np.sort(miss)[rank])
    agree: Mask = best <= max(_OUTLIER * np.sort(best)[rank], tolerance)
    return agree


def scatter(residuals: Array) -> Array:
    """[3]: robust standard deviations of residuals [N, 3], the same for x and y."""
    across = np.median(np.linalg.norm(residuals[:, :2], axis=1)) / 1.177  # Rayleigh's median
    unfitted = np.sqrt(len(residuals) / (len(residuals) - 7 / 3))
    sigmas: Array = unfitted * np.array([across, across, np.median(abs(residuals[:, 2])) / 0.675])
    return sigmas


def refined(
    start: Similarity, source: Array, target: Array, sigmas: Array, lean: Callable[[Array], Array]
) -> Similarity:
    """The most likely one, given each axis's errors and the residuals `lean(up)` of a prior."""
    middle = source.mean(axis=0)

    def varied(change: Array) -> Similarity:
        scale = start.scale * np.exp(change[0])
        rotation = Rotation.from_rotvec(change[1:4]).as_matrix() @ start.rotation
        return Similarity(scale, rotation, start(middle) + change[4:] - scale * rotation @ middle)

    def residuals(change: Array) -> Array:
        fit = varied(change)
        return np.concatenate([((fit(source) - target) / sigmas).ravel(), lean(fit.up)])

    return varied(least_squares(residuals, np.zeros(7), method="lm").x)
