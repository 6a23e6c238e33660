"""Which way is up in a capture, and where to first look at its model from."""

import math
from collections.abc import Sequence
from itertools import compress

import torch
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.captures.capture import Capture, View
from splatwise.captures.landmarks import landmarks_of
from splatwise.captures.photos import AS_STORED, photo_axes
from splatwise.captures.strays import eyes_of, remote
from splatwise.core.camera import Camera
from splatwise.core.splats import Staging, Vector, Viewpoint

_VIEWS, _POINTS = 200, 5000  # enough to judge by
_WOBBLE = 0.02  # the squared sine of the roll that a hand lets pass for level
_WIDEST = math.radians(90)


def staging_of(capture: Capture, *, antialiased: bool = False) -> Staging:
    views = capture.views[:: math.ceil(len(capture.views) / _VIEWS)]
    points = capture.points[:: math.ceil(len(capture.points) / _POINTS) or 1].double()
    cameras = [view.camera for view in views]
    # One that is far off sees the most, but would shrink the scene to a dot.
    overview = _overview([*compress(cameras, ~remote(eyes_of(cameras), points))], points)
    return Staging(_up(views), overview, antialiased, landmarks_of(capture))


def _up(views: Sequence[View]) -> Vector | None:
    """People pitch a camera freely but keep it level, so up is square to the photos' rows."""
    rotations = torch.stack([view.camera.viewmat[:3, :3] for view in views]).double()
    shown = [AS_STORED if view.upright else photo_axes(view.path) for view in views]
    right, down = (rotations.new_tensor(shown) @ rotations[:, :2]).unbind(dim=1)
    # Where the photos' own ups cancel out, as in a drone's grid, they were taken from above.
    guess = -down.mean(dim=0)
    guess -= (1 - guess.norm()) * rotations[:, 2].mean(dim=0)
    # The direction near that guess which leans least along the rows.
    up = torch.linalg.solve(right.T @ right / len(views) + _WOBBLE * torch.eye(3), guess)
    return _vector(normalize(up, dim=0)) if guess.norm() > 1e-3 else None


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
