"""A smooth path through a capture's cameras."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from splatwise.captures import Camera, View
from splatwise.captures.photos import photo_axes
from splatwise.editing.poses import Array, field_of_view, pinhole, poses_of

_SMOOTHING = 0.08  # the width of the smoothing, in the units of `CameraPath.length`
_SAMPLES_PER_WIDTH = 4


class CameraPath:
    """Visits the cameras in order at an even pace, less the shake of the hand that held them."""

    def __init__(self, cameras: Sequence[Camera], scene_scale: float) -> None:
        poses = poses_of(cameras)
        quats = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
        # q and -q are one rotation; take the one that is nearer to the last.
        quats[1:] *= np.cumprod(np.where((quats[1:] * quats[:-1]).sum(axis=1) < 0, -1, 1))[:, None]
        # Doubled, a quaternion moves about one unit for each radian turned.
        stops = np.hstack([poses[:, :3, 3] / scene_scale, 2 * quats])
        self._scale, self._fov = scene_scale, field_of_view(cameras[0])

        times, stops = _arc_lengths(stops)
        if len(stops) > 1:
            count = math.ceil(times[-1] / _SMOOTHING * _SAMPLES_PER_WIDTH) + 1
            route = CubicSpline(times, stops)(np.linspace(0, times[-1], count))
            times, stops = _arc_lengths(_smoothed(route))
        self._times, self._stops = times, stops

    @property
    def length(self) -> float:
        """Arc length over both position, in scene scales, and rotation, in radians."""
        return float(self._times[-1])

    def cameras(self, frames: int, width: int, height: int) -> list[Camera]:
        """From the first camera to the last."""
        moments = np.linspace(0, self.length, frames)
        route = np.stack([np.interp(moments, self._times, x) for x in self._stops.T], axis=1)
        axes = Rotation.from_quat(route[:, 3:]).as_matrix()
        return [
            pinhole(rotation, eye, self._fov, width, height)
            for rotation, eye in zip(axes, route[:, :3] * self._scale, strict=True)
        ]


def upright_camera(view: View) -> Camera:
    """A phone stores a portrait photo on its side, and poses are often of it as stored."""
    camera = view.camera
    _, (x, y) = ((1, 0), (0, 1)) if view.upright else photo_axes(view.path)
    (pose,) = poses_of([camera])
    axes = pose[:3, :3] @ [[y, x, 0], [-x, y, 0], [0, 0, 1]]
    size = (camera.height, camera.width) if x else (camera.width, camera.height)
    return pinhole(axes, pose[:3, 3], field_of_view(camera), *size)


def _arc_lengths(points: Array) -> tuple[Array, Array]:
    """The distance to each point along the line through them, and the points, less repeats."""
    gaps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    moved = gaps > 1e-6
    return np.r_[0, gaps[moved].cumsum()], points[np.r_[True, moved]]


def _smoothed(route: Array) -> Array:
    reach = 4 * _SAMPLES_PER_WIDTH
    # Mirrored through its ends, the route keeps them.
    extended = np.pad(route, [(reach, reach), (0, 0)], "reflect", reflect_type="odd")
    return gaussian_filter1d(extended, _SAMPLES_PER_WIDTH, axis=0)[reach:-reach]
