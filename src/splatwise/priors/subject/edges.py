"""Moving a rough outline onto the subject's edge, by the colours on either side of it."""

import numpy as np
from scipy import ndimage

from splatwise.captures.photos import Pixels
from splatwise.priors.subject.silhouettes import Flags, Floats

_NOISE = 6.0  # levels of 255: the least spread of a colour
_TRUST = 4.0  # the most log-odds that colour adds, and what the outline adds at `doubt` from it
_NEAR = 2.5  # in `doubt`s: the radius within which colours are gathered
# Brightness and two opponent colours, which are far less correlated than red, green and blue.
_OPPONENTS = np.array([[0.58, 0.58, 0.58], [0.71, 0, -0.71], [-0.41, 0.82, -0.41]], np.float32)


def signed_distance(mask: Flags) -> Floats:
    """Pixels to the outline, positive inside. The frame's own border is no outline."""
    outline = mask & ~ndimage.binary_erosion(mask, border_value=1)
    if not outline.any():
        return np.where(mask, np.float32(np.inf), np.float32(-np.inf))
    distance = np.asarray(ndimage.distance_transform_edt(~outline), np.float32)
    return np.where(mask, distance, -distance) + np.float32(0.5)


def snapped(picture: Pixels, distance: Floats, doubt: float) -> Flags:
    """The mask of an outline, given as a `signed_distance`, that is up to `doubt` pixels off."""
    colors = (picture[..., None, :] * _OPPONENTS).sum(axis=-1)
    band = np.abs(distance) < doubt
    inside, outside = (
        _log_likelihood(colors, (side > doubt) & (side < 3 * doubt), band, _NEAR * doubt)
        for side in (distance, -distance)
    )
    odds = _TRUST * (distance / doubt).clip(-1, 1)
    odds[band] += np.nan_to_num(inside - outside).clip(-_TRUST, _TRUST)
    mask: Flags = ndimage.gaussian_filter(odds, min(1.5, doubt / 4)) > 0
    # Specks of either side that colour alone has made go back to the other.
    ridges = distance >= np.minimum(ndimage.maximum_filter(distance, 3), doubt)
    mask = ndimage.binary_propagation(mask & ridges & (distance > 0), mask=mask)
    return ~ndimage.binary_propagation(~mask & (distance < 0), mask=~mask)


def _log_likelihood(colors: Floats, samples: Flags, wanted: Flags, radius: float) -> Floats:
    """Of the `wanted` pixels, each under a Gaussian fitted to the samples near it; NaN if none."""
    step = max(1, int(radius / 6))
    few, weights = colors[::step, ::step], samples[::step, ::step, None]
    powers = weights * np.dstack([np.ones_like(few[..., :1]), few, few**2])
    sigma = radius / step / 2
    rows, columns = np.nonzero(wanted)
    sums = ndimage.gaussian_filter(powers, (sigma, sigma, 0))[rows // step, columns // step]
    moments = sums[:, 1:] / np.where(sums[:, :1] > 1e-3, sums[:, :1], np.nan)
    mean, variance = moments[:, :3], moments[:, 3:] - moments[:, :3] ** 2 + _NOISE**2
    result: Floats = -((colors[wanted] - mean) ** 2 / variance + np.log(variance)).sum(axis=1) / 2
    return result
