"""Which way is up in a capture, and where to first look at its model from."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.captures.capture import Capture, View
from splatwise.captures.landmarks import landmarks_of
from splatwise.captures.panoramas import one_per_photo
from splatwise.captures.photos import AS_STORED, Axes, photo_axes
from splatwise.captures.strays import eyes_of, remote
from splatwise.captures.telemetry import Telemetry, nearby_metres, telemetry_of
from splatwise.core.camera import Camera
from splatwise.core.errors import InputError
from splatwise.core.placement import Posed, gimbal_up, held_up, place_by_gps
from splatwise.core.splats import Staging, Vector, Viewpoint

_VIEWS, _POINTS = 200, 5000  # enough to judge by
_WIDEST = math.radians(90)


def staging_of(capture: Capture, *, antialiased: bool = False) -> Staging:
    views = capture.views[:: math.ceil(len(capture.views) / _VIEWS)]
    points = capture.points[:: math.ceil(len(capture.points) / _POINTS) or 1].double()
    cameras = [view.camera for view in views]
    # One that is far off sees the most, but would shrink the scene to a dot.
    overview = _overview([*compress(cameras, ~remote(eyes_of(cameras), points))], points)
    photos = one_per_photo(capture.views)
    up = capture.up or _up(photos[:: math.ceil(len(photos) / _VIEWS)], points)
    return Staging(up, overview, antialiased, landmarks_of(capture), capture.crs)


def _up(views: Sequence[View], points: Tensor) -> Vector | None:
    """By the photos' GPS or their gimbal, or else by how the camera was held."""
    poses = np.linalg.inv([view.camera.viewmat.double().numpy(force=True) for view in views])
    rotations = poses[:, :3, :3].swapaxes(1, 2)
    axes, told = zip(*map(_headers, views), strict=True)
    turns = np.array([block_diag(np.array(turn), [1]) for turn in axes])
    upright = np.array([view.upright for view in views])[:, None, None]
    shown = np.where(upright, rotations, turns @ rotations)
    posed = Posed(shown, poses[:, :3, 3], points.numpy(force=True))
    up = gimbal_up(shown, np.einsum("vij,vj->vi", turns, [x.up for x in told]))
    climbs = np.array([x.climb for x in told])
    if fit := place_by_gps(posed, nearby_metres(told), climbs, up).to_world:
        up = fit.up
    up = held_up(posed) if up is None else up
    return _vector(torch.from_numpy(up)) if np.linalg.norm(up) > 0.5 else None


def _headers(view: View) -> tuple[Axes, Telemetry]:
    try:
        return photo_axes(view.path), telemetry_of(view.path)
    except InputError:  # a caller's own view may make its pixels without a file
        return AS_STORED, Telemetry()


def _overview(cameras: Sequence[Camera], points: Tensor) -> Viewpoint | None:
    """From the camera that sees most of the points, since a model is best where it was seen."""
    camera = max(cameras, key=lambda camera: int(camera.project(points)[1].sum()))
    seen = points[camera.project(points)[1]]
    if not len(seen):
        return None
    pose = camera.viewmat.double().inverse()
    eye, forward = pose[:3, 3], pose[:3, 2]
    # The subject lies at the depth of the points nearest to the line of sight.
    central = (normalize(seen - eye) @ forward).topk(math.ceil(len(seen) / 4)).indices
    depth = ((seen[central] - eye) @ forward).median()
    # The side of a square with the photo's area, so that a window of any shape shows about as much.
    half = math.sqrt(camera.width * camera.height / float(camera.K[0, 0] * camera.K[1, 1])) / 2
    fov = min(2 * (half if camera.fisheye else math.atan(half)), _WIDEST)
    return Viewpoint(_vector(eye), _vector(eye + depth * forward), fov)


def _vector(tensor: Tensor) -> Vector:
    x, y, z = tensor.float().tolist()
    return x, y, z
