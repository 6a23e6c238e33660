"""Telling a model's background from its scene.

Training puts the sky on a distant shell. That shape is all that marks it, so it is known again
after any move, and in formats that carry no metadata.
"""

import numpy as np
from torch import Tensor

from splatwise.core.splats import Splats

_SAMPLES = 16_384
_FINEST = 0.1  # of the Gaussians, which mark the scene's middle however many the shell has
_STEP = 2  # the ratio of the outer radius to the inner, both of the shell and of the gap inside it
_LEAST_COUNT = 16
_GAP = 20  # how many times as many Gaussians the shell has as the gap
_LEAST_SPREAD = 0.03  # radians; what is narrower is a second object


def background(splats: Splats) -> Tensor:
    """[N] mask of the Gaussians on a shell far outside the rest, and of any beyond it."""
    means = splats.means.detach().cpu()
    some = splats[:: len(splats) // _SAMPLES + 1]
    points, sizes = (x.detach().cpu().double().numpy() for x in (some.means, some.log_scales))
    sound = np.isfinite(points).all(axis=1) & np.isfinite(sizes.max(axis=1))
    points, sizes = points[sound], sizes[sound].max(axis=1)
    inside = np.inf
    if len(points) > _LEAST_COUNT:
        middle = np.median(points[sizes <= np.quantile(sizes, _FINEST)], axis=0)
        inside = _inner_radius(points - middle)
        means = means - means.new_tensor(middle)
    far: Tensor = means.norm(dim=1) > inside
    return far.to(splats.means.device)


def without_background(splats: Splats) -> Splats:
    return splats[~far] if (far := background(splats)).any() else splats


def _inner_radius(offsets: np.ndarray) -> float:
    """A distance from the middle that parts the scene from the shell, or infinity."""
    distances = np.linalg.norm(offsets, axis=1)
    radii = np.sort(distances)
    # Any Gaussian may be the shell's innermost.
    scene, start, end = (np.searchsorted(radii, radii * _STEP**power) for power in (-1.0, 0, 1))
    on_shell, in_gap = end - start, start - scene
    fits = (on_shell >= np.maximum(_GAP * in_gap, _LEAST_COUNT)) & (scene > _FINEST * len(radii))
    if not fits.any():
        return np.inf
    # The outermost such layer, from where most of it is had for the least of the gap.
    fits &= radii * _STEP > radii[fits][-1]
    radius = radii[np.where(fits, on_shell - _GAP * in_gap, -1).argmax()]
    outer = distances >= radius
    spread = np.linalg.norm((offsets[outer] / distances[outer, None]).std(axis=0))
    return float(radius / _STEP**0.5) if spread > _LEAST_SPREAD else np.inf
