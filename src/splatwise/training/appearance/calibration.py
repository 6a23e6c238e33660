"""Finding each photo's response from the photos alone, before the first step.

Corrections that are learned beside the model trade off against it: a photo's gain can stand in
for the colour of whatever few others see. These follow only from photos that see the same points.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor

from splatwise.captures import View
from splatwise.captures.photos import Pixels, bounded
from splatwise.core.camera import Camera
from splatwise.evaluation.color_fit import radial_terms
from splatwise.training.appearance.matches import Array, Matches, match_colors
from splatwise.training.appearance.matting import Matting
from splatwise.training.appearance.response import GREY, LIMITS, Responses

_THUMBNAIL = 160  # pixels along the longer side
_ZOOM_STEP = 1.2  # focal lengths that differ by less may be those of one lens
# A match's variance grows by the square of each of these in turn, so that large gains are found.
_SLACKS = (0.4, 0.2, 0.1, 0.05, 0.025, 0.0, 0.0, 0.0)
_OUTLIER = 2.0  # standard deviations, at which a match has a quarter of its weight
# Priors on the unknowns. They are narrow because matches share errors, yet count as independent.
_GAIN, _CONTRAST, _FALLOFF = 0.1, 0.01, 0.02
_FLATTEST = 0.15  # the share of the matches by which the corrections are judged
_LEAST_JUDGES = 20  # for each photo; with fewer, its corrections could fit their noise
_LEAST_SPREAD, _LEAST_EXPLAINED = 0.04, 0.5


class Calibration(NamedTuple):
    responses: Responses
    spread: float  # the root mean square of the corrections, as logarithms
    explained: float  # the share of the median difference between two photos that they remove

    @property
    def differ(self) -> bool:
        """Gloss and backlight also give corrections, but ones that suit only part of a photo."""
        return self.spread > _LEAST_SPREAD and self.explained > _LEAST_EXPLAINED


def calibrate(views: Sequence[View], points: Tensor, matting: Matting) -> Calibration:
    def thumbnail(view: View) -> Pixels:
        size = bounded((view.camera.width, view.camera.height), _THUMBNAIL)
        return matting.matted(view, view.resized(*size).pixels())

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        photos = list(pool.map(thumbnail, views))
    cameras = [view.camera for view in views]
    return fit_responses(cameras, match_colors(cameras, photos, points))


def fit_responses(cameras: Sequence[Camera], matches: Matches) -> Calibration:
    """Gauss-Newton with Geman-McClure weights. The priors also hold each mean at zero."""
    lenses, (photos, places, logs, variances) = _lenses(cameras), matches
    # Each photo's gains and contrast, and then each lens's falloff, are one vector of unknowns.
    own = np.arange(4 * len(cameras)).reshape(-1, 4)
    columns = np.hstack([own, own.size + 2 * lenses[:, None] + (0, 1)])
    priors = np.zeros(columns.max() + 1)
    priors[columns] = np.array([_GAIN] * 3 + [_CONTRAST] + [_FALLOFF] * 2) ** -2
    aspects = np.array([camera.width / camera.height for camera in cameras])
    terms = radial_terms(places[..., 0], places[..., 1], aspects[photos])
    radial: Array = np.stack(terms, -1, dtype=np.float64)
    tones = logs - math.log(GREY)

    def corrections(unknowns: Array) -> Array:
        gains, contrast, falloff = np.split(unknowns[columns][photos], [3, 4], -1)
        return np.asarray(gains + contrast * tones + (falloff * radial).sum(-1, keepdims=True))

    unknowns = np.zeros_like(priors)
    for slack in _SLACKS:
        first, second = tones - corrections(unknowns)
        loose = variances + slack**2
        weights = _agreement(first - second, loose) / loose
        # Contrast acts on the pair's mean. On each photo's own level, it would fit their noise.
        slopes = _slopes(columns[photos], (first + second) / 2, radial, len(priors))
        weighted = slopes.T @ sparse.diags_array(weights.ravel())
        gradient = weighted @ (first - second).ravel() - priors * unknowns
        unknowns += spsolve((weighted @ slopes + sparse.diags_array(priors)).tocsc(), gradient)

    unknowns = unknowns.round(4)  # the solver's last bits may follow the thread count
    made = corrections(unknowns)
    explained = _explained(tones, tones - made, variances, _LEAST_JUDGES * len(cameras))
    spread = math.sqrt(np.square(made).sum() / max(made.size, 1))
    table = unknowns[columns].clip(-LIMITS, LIMITS).astype(np.float32)
    return Calibration(Responses(table), spread, explained)


def _explained(before: Array, after: Array, variances: Array, least: int) -> float:
    count = int(_FLATTEST * np.isfinite(variances).sum())
    if count < least:
        return 0.0
    judges = np.argsort(variances, axis=None, kind="stable")[:count]
    was, left = (float(np.median(np.abs(x[0] - x[1]).take(judges))) for x in (before, after))
    return 1 - left / was if was else 0.0


def _agreement(differences: Array, variances: Array) -> Array:
    """[M, 1], from 1 to 0. A hidden point is wrong in all its channels, so they go together."""
    usable = np.isfinite(variances).sum(1, keepdims=True).clip(min=1)
    squares = (differences**2 / variances).sum(1, keepdims=True) / usable
    return np.asarray((1 + squares / _OUTLIER**2) ** -2)


def _slopes(columns: NDArray[np.intp], tones: Array, radial: Array, count: int) -> sparse.csr_array:
    """[3 M, count]: of the first photo's correction less the second's, by each unknown."""
    shape = len(tones), 3, 2, 4  # match, channel, photo, and gain, contrast and two of falloff
    indices, values = np.empty(shape, np.intp), np.ones(shape)
    indices[..., 0] = columns[..., :3].transpose(1, 2, 0)
    indices[..., 1:] = columns[..., 3:].transpose(1, 0, 2)[:, None]
    values[..., 1] = tones[..., None]
    values[..., 2:] = radial.transpose(1, 0, 2)[:, None]
    values[:, :, 1] *= -1
    starts = np.arange(0, values.size + 1, 8)
    return sparse.csr_array((values.ravel(), indices.ravel(), starts), (tones.size, count))


def _lenses(cameras: Sequence[Camera]) -> NDArray[np.intp]:
    """A number for each camera's lens, which it shares with those of about its field of view."""
    zooms = np.log([abs(float(x.K[0, 0])) / math.hypot(x.width, x.height) for x in cameras])
    steps = np.rint((zooms - np.median(zooms)) / math.log(_ZOOM_STEP))
    return np.unique(steps, return_inverse=True)[1]
