"""Fitting a depth map to the sparse points, of which some are hidden and some are wrong."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from splatwise.captures import Camera
from splatwise.priors.maps import Map

Floats = NDArray[np.float64]

_CELLS = 32  # across and down
_GUESSES = 400
_NOISES = (0.002, 0.006, 0.02, 0.05)  # standard deviations of a map, as a share of the depth
_STRAY = 0.1  # points in front of a surface, for each that is hidden behind one
_REFINEMENTS = 5
_REACH = 2.5  # cells, over which a point mends the map around it
_FEWEST_AGREEING, _LEAST_SHARE = 8, 0.25


class Fit(NamedTuple):
    """A map's value is `gain` / depth + `offset`, but for a smooth factor on the depth."""

    gain: float
    offset: float
    typical: float  # the depth of the points that agree
    agreeing: int
    error: float  # the median error of those points, as a share of the depth
    warp: Map = np.ones((1, 1), np.float32)  # that factor, on a coarse grid over the picture


class Samples(NamedTuple):
    """The nearest point in each cell of a picture.

    A capture does not say which photos see a point. The nearest are seldom hidden.
    """

    x: Floats  # its inverse depth
    y: Floats  # the map's value there
    cells: NDArray[np.intp]

    @classmethod
    def of(cls, values: Map, camera: Camera, points: Floats) -> Self:
        """`values` is on the camera's grid."""
        matrix = camera.K.double().numpy() @ camera.viewmat[:3].double().numpy()
        u, v, z = matrix[:, :3] @ points.T + matrix[:, 3:]
        seen = np.flatnonzero((u > 0) & (u < camera.width * z) & (v > 0) & (v < camera.height * z))
        seen = seen[z[seen].argsort(kind="stable")]
        column = (u[seen] / z[seen]).astype(int).clip(max=camera.width - 1)
        row = (v[seen] / z[seen]).astype(int).clip(max=camera.height - 1)
        cells = row * _CELLS // camera.height * _CELLS + column * _CELLS // camera.width
        cells, first = np.unique(cells, return_index=True)
        x, y = 1 / z[seen[first]], values[row[first], column[first]].astype(np.float64)
        known = np.isfinite(y)
        return cls(x[known], y[known], cells[known])

    @property
    def suffice(self) -> bool:
        return len(self.x) >= _FEWEST_AGREEING


def fit(samples: Samples, *, offset: bool) -> Fit | None:
    """The likeliest line through the samples, if there is one."""
    if not samples.suffice:
        return None
    x, y, cells = samples
    with np.errstate(all="ignore"):  # a degenerate line is NaN, and then nothing agrees with it
        span = float(np.ptp(y) if offset else y.max())
        y = y / span
        gain, shift, noise = _first_guess(x, y, offset)
        for _ in range(_REFINEMENTS):  # expectation-maximisation
            seen, unseen = _densities(x, y, gain, shift, noise)
            weights = seen / (seen + unseen)
            gain, shift = _regression(x, y, weights, offset)
            errors = _errors(x, y, gain, shift)
            noise = np.sqrt(weights @ errors**2 / weights.sum()).clip(_NOISES[0], _NOISES[-1])
        agree = np.greater(*_densities(x, y, gain, shift, noise))
    if agree.sum() < max(_FEWEST_AGREEING, _LEAST_SHARE * len(x)):
        return None
    typical, error = 1 / np.median(x[agree]), np.median(np.abs(errors[agree]))
    warp = 1 + _smoothed(errors, weights, cells)
    return Fit(gain * span, shift * span, float(typical), int(agree.sum()), float(error), warp)


def _first_guess(x: Floats, y: Floats, offset: bool) -> tuple[float, float, float]:
    """The gain, offset and noise under which the map is likeliest, of lines through two points."""
    a, b = np.random.default_rng(0).integers(len(x), size=(2, _GUESSES, 1))
    gains = (y[a] - y[b]) / (x[a] - x[b]) if offset else y[a] / x[a]
    offsets = y[a] - gains * x[a] if offset else np.zeros_like(gains)
    scores = np.log([np.add(*_densities(x, y, gains, offsets, n)) for n in _NOISES]).sum(-1)
    scores = np.where((gains[:, 0] > 0) & np.isfinite(scores), scores, -np.inf)
    level, best = np.unravel_index(scores.argmax(), scores.shape)
    return float(gains[best, 0]), float(offsets[best, 0]), _NOISES[level]


def _regression(x: Floats, y: Floats, weights: Floats, offset: bool) -> tuple[float, float]:
    """The noise is the map's, so y goes on x. The other way round would flatten the scene."""
    mean_x, mean_y = (weights @ v / weights.sum() * offset for v in (x, y))
    along = weights * (x - mean_x)
    gain = along @ (y - mean_y) / (along @ (x - mean_x))
    return float(gain), float(mean_y - gain * mean_x)


def _densities(
    x: Floats, y: Floats, gain: Floats | float, offset: Floats | float, noise: float
) -> tuple[Floats, Floats]:
    """Of the map's values, which span one: if their points are on the surface, and if not."""
    errors = _errors(x, y, gain, offset)
    seen = np.exp(-0.5 * (errors / noise) ** 2) / (np.sqrt(2 * np.pi) * noise * gain * x)
    return seen, np.where(errors > 0, 1, _STRAY)


def _smoothed(values: Floats, weights: Floats, cells: NDArray[np.intp]) -> Map:
    """A weighted mean around each cell, which tends to zero where there are few points."""
    sums = np.zeros((2, _CELLS**2), np.float32)
    sums[:, cells] = weights * values, weights
    total, weight = gaussian_filter(sums.reshape(2, _CELLS, _CELLS), (0, _REACH, _REACH))
    one_point = 1 / (2 * np.pi * _REACH**2)  # its weight in its own cell
    mean: Map = total / (weight + one_point)
    return mean


def _errors(x: Floats, y: Floats, gain: Floats | float, offset: Floats | float) -> Floats:
    """How far each point lies behind the map's surface, as a share of the surface's depth."""
    errors: Floats = (y - offset) / (gain * x) - 1
    return errors
