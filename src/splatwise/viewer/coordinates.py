"""The browser's coordinates.

The browser's controls and clipping planes suit a scene of about unit size with z up, so it is shown
every model that way: the subject at the origin, and the opening view at a fixed distance.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from splatwise.captures import Camera
from splatwise.core.splats import Vector
from splatwise.editing.orbit import Orbit
from splatwise.editing.poses import Array, pinhole, poses_of, upright_axes

DISTANCE = 3.0  # of the opening view
_FRUSTUM_DEPTH = 0.06 * DISTANCE
_CORNERS = torch.tensor([[0, 0], [1, 0], [1, 1], [0, 1]], dtype=torch.float64)
_FRUSTUM_EDGES = [[4, 0], [4, 1], [4, 2], [4, 3], [0, 1], [1, 2], [2, 3], [3, 0]]  # 4 is the eye


class BrowserCamera(NamedTuple):
    """A browser's camera, in its own coordinates."""

    position: tuple[float, ...]
    wxyz: tuple[float, ...]  # from its right, down and forward
    fov: float  # radians, from top to bottom
    width: int
    height: int


def stretched(fov: float, factor: float) -> float:
    """The field of view across a side that is `factor` times as long."""
    return 2 * math.atan(math.tan(fov / 2) * factor)


class BrowserCoordinates:
    """The model's own coordinates are relative to `origin`, and the world's are not."""

    def __init__(self, orbit: Orbit, origin: Vector = (0.0, 0.0, 0.0)) -> None:
        right = upright_axes(-orbit.offset, orbit.up)[:, 0]
        self._axes = np.stack([right, np.cross(orbit.up, right), orbit.up], axis=1)
        self._target, self.origin, self.up = orbit.target, np.array(origin), orbit.up
        self.unit = orbit.distance / DISTANCE  # the model's length for one of the browser's
        self.rotation = Rotation.from_matrix(self._axes)  # from the browser to the model
        # A hair back, since from straight above the controls cannot tell which way to face.
        self.opening = self.place(orbit.target + orbit.offset) - [0, 1e-4 * DISTANCE, 0]

    def place(self, points: Array) -> Array:
        """The model's points [..., 3] as the browser knows them."""
        placed: Array = (points - self._target) @ self._axes / self.unit
        return placed

    def from_world(self, points: Array) -> Array:
        return self.place(points - self.origin)

    def to_world(self, places: Array) -> Array:
        points: Array = self.unit * places @ self._axes.T + self._target + self.origin
        return points

    def rounded(self, lengths: Array) -> tuple[float, ...]:
        """With no more digits than a hand on a mouse can mean."""
        digits = 4 - math.floor(math.log10(self.unit))
        return tuple(round(x, digits) + 0.0 for x in lengths.ravel().tolist())

    def camera(self, browser: BrowserCamera, scale: float = 1.0) -> Camera:
        """The model's camera for a browser's, with `scale` times its pixels along each side."""
        axes = self._axes @ Rotation.from_quat(np.roll(browser.wxyz, -1)).as_matrix()
        eye = self._target + self._axes @ browser.position * self.unit
        fov = stretched(browser.fov, min(browser.width / browser.height, 1))
        width, height = (max(1, round(scale * side)) for side in (browser.width, browser.height))
        return pinhole(axes, eye, fov, browser.width, browser.height).resized(width, height)

    def eye_and_target(self, camera: Camera) -> tuple[Array, Array]:
        """Where a camera is, and the point of its line of sight to turn about."""
        (pose,) = poses_of([camera])
        eye, forward = self.place(pose[:3, 3]), pose[:3, 2] @ self._axes
        return eye, eye + forward * max(-eye @ forward, DISTANCE / 4)

    def frusta(self, cameras: Sequence[Camera]) -> Array:
        """Line segments [8 C, 2, 3] that outline the cameras."""
        poses = poses_of(cameras)
        rays = [x.rays(_CORNERS * torch.tensor([x.width, x.height])).numpy() for x in cameras]
        local = np.pad(rays, [(0, 0), (0, 1), (0, 0)]) * _FRUSTUM_DEPTH * self.unit
        points = local @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
        return self.place(points)[:, _FRUSTUM_EDGES].reshape(-1, 2, 3)
