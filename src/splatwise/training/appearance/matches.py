"""The colours that neighbouring photos give to the same points of the scene."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, map_coordinates, maximum_filter, minimum_filter
from scipy.spatial import KDTree
from torch import Tensor

from splatwise.captures.photos import Pixels
from splatwise.captures.strays import eyes_of
from splatwise.core.camera import Camera

Array = NDArray[np.float64]

_MOST_POINTS = 20_000
_MOST_MATCHES = 30_000  # in all, unless that leaves a photo with too few points:
_LEAST_POINTS = 32
_NEIGHBOURS = 6
_FARTHEST = 13, 60  # the bounds on the last one's rank, which is otherwise an eighth of the photos
_DARKEST, _BRIGHTEST = 10, 250  # levels; beyond them a photo no longer follows the light
_NOISE, _RELATIVE_NOISE = 1.0, 0.03  # in levels, and of the level
_SLIP = 0.25  # of the contrast around a point, which two photos see from different sides


class Matches(NamedTuple):
    """M points, each seen by two photos. Nothing says which are hidden, so many are wrong."""

    photos: NDArray[np.intp]  # [2, M]
    places: Array  # [2, M, 2]: x and y, from 0 to 1
    logs: Array  # [2, M, 3]: the logarithms of the colours
    variances: Array  # [M, 3], of the difference of the two; infinite where one is of no use


def match_colors(cameras: Sequence[Camera], photos: Sequence[Pixels], points: Tensor) -> Matches:
    """The photos are thumbnails, whose fourth channel, if any, says which pixels count."""
    points = points[:: -(-len(points) // _MOST_POINTS) or 1]
    each = max(_MOST_MATCHES // (len(cameras) * _NEIGHBOURS), _LEAST_POINTS)
    cells = math.isqrt(2 * each)  # along each side; about half of them give a match
    own = [_spread(camera, points, cells) for camera in cameras]
    pairs = [np.zeros((2, 0), np.intp)]
    places = [np.zeros((2, 0, 2))]
    for pair in _neighbours(cameras, own):
        (here, _), (there, seen) = (_places(cameras[photo], own[pair[0]]) for photo in pair)
        places.append(np.stack([here[seen], there[seen]]))
        pairs.append(np.repeat(np.array(pair)[:, None], seen.sum(), 1))
    which, where = np.concatenate(pairs, 1), np.concatenate(places, 1)

    logs, variances = np.zeros((2, *which.shape, 3))
    for index, photo in enumerate(photos):
        its = which == index
        logs[its], variances[its] = _sampled(photo, where[its])
    return Matches(which, where, logs, variances.sum(0))


def _spread(camera: Camera, points: Tensor, cells: int) -> Tensor:
    """The nearest point in each cell of a grid, so that no one glossy thing has all the say."""
    places, seen = _places(camera, points)
    depths = (points.numpy()[seen] * camera.viewmat[2, :3].numpy(force=True)).sum(1)
    order = np.flatnonzero(seen)[np.argsort(depths, kind="stable")]
    column, row = (places[order] * cells).astype(int).T
    return points[order[np.unique(row * cells + column, return_index=True)[1]]]


def _neighbours(cameras: Sequence[Camera], own: Sequence[Tensor]) -> list[tuple[int, int]]:
    """Pairs of photos that were taken from near each other, of nearly the same things."""
    photos = [index for index, points in enumerate(own) if len(points)]
    # The farther ones show a slow drift, and keep errors from adding up along a path.
    steps = np.geomspace(1, np.clip(len(photos) / 8, *_FARTHEST), _NEIGHBOURS).round()
    ranks = [int(step) + 1 for step in steps if step < len(photos)]  # the first is itself
    if not ranks:
        return []
    eyes = eyes_of([cameras[i] for i in photos])
    sights = np.hstack([eyes, [np.median(own[i].numpy(), 0) for i in photos]])
    nearest = np.asarray(KDTree(sights).query(sights, ranks)[1])
    return [(i, photos[j]) for i, row in zip(photos, nearest, strict=True) for j in row]


@torch.no_grad()
def _places(camera: Camera, points: Tensor) -> tuple[Array, NDArray[np.bool_]]:
    pixels, seen = camera.project(points)
    return pixels.double().numpy() / (camera.width, camera.height), seen.numpy()


def _sampled(photo: Pixels, places: Array) -> tuple[Array, Array]:
    """The logarithms [N, 3] of the colours at these places, and their variances."""
    height, width, _ = photo.shape
    rows, columns = at = (places[:, ::-1] * (height, width)).T
    nearest = rows.astype(int).clip(max=height - 1), columns.astype(int).clip(max=width - 1)
    low, high = (x(photo, (3, 3, 1))[nearest] for x in (minimum_filter, maximum_filter))
    usable = (low[:, :3] >= _DARKEST) & (high[:, :3] <= _BRIGHTEST)
    usable &= (low[:, 3:] == 255).all(1, keepdims=True)

    planes = gaussian_filter(photo[..., :3].astype(np.float32), (0.7, 0.7, 0)).transpose(2, 0, 1)
    sampled = [map_coordinates(x, at - 0.5, float, order=1, mode="nearest") for x in planes]
    levels = np.stack(sampled, 1).clip(min=1)
    errors = np.hypot(_NOISE, _SLIP * (high - low)[:, :3]) / levels
    return np.log(levels / 255), np.where(usable, errors**2 + _RELATIVE_NOISE**2, np.inf)
