"""A loop of cameras round a subject."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from splatwise.captures import Camera
from splatwise.editing.poses import Array, field_of_view, pinhole, poses_of, unit, upright_axes

_SWAY = math.radians(45)


@dataclass(frozen=True, eq=False)
class Orbit:
    """Cameras that look at `target` while they turn about the axis `up` through it."""

    target: Array  # [3]
    up: Array  # [3], unit
    offset: Array  # [3], from the target to the first camera
    fov: float  # radians, across the image's shorter side
    front: Array | None = None  # [3]: sway about this side, as the subject has no back to show
    sway: float = _SWAY  # radians, to either side

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.offset))

    def cameras(self, frames: int, width: int, height: int) -> list[Camera]:
        """One loop, in which the last frame leads into the first."""
        phases = np.linspace(0, math.tau, frames, endpoint=False)
        angles = phases if self.front is None else self._sway(phases, self.front)
        turns = Rotation.from_rotvec(angles[:, None] * self.up).as_matrix()
        axes = upright_axes(-self.offset, self.up)
        return [
            pinhole(turn @ axes, self.target + turn @ self.offset, self.fov, width, height)
            for turn in turns
        ]

    def placed(self, distance: float | None, elevation: float | None) -> "Orbit":
        """With the first camera so far from the target, and so many radians above its level."""
        if elevation is None:
            direction = unit(self.offset)
        else:
            direction = math.cos(elevation) * self.turned(0) + math.sin(elevation) * self.up
        return replace(self, offset=(distance or self.distance) * direction)

    def turned(self, angle: float) -> Array:
        """The level direction that lies so many radians round from the first camera."""
        right = upright_axes(-self.offset, self.up)[:, 0]
        return math.cos(angle) * np.cross(right, self.up) + math.sin(angle) * right

    def bearings(self, vectors: Array) -> Array:
        """The reverse, of `vectors` [N, 3]."""
        return np.arctan2(vectors @ self.turned(math.pi / 2), vectors @ self.turned(0))

    def _sway(self, phases: Array, front: Array) -> Array:
        """Angles from the first camera, which may stand to one side."""
        side = np.cross(self.up, front)
        start = math.atan2(self.offset @ side, self.offset @ np.cross(side, self.up))
        reach = max(self.sway, abs(start))
        return reach * np.sin(phases + math.asin(start / reach)) - start


def orbit_among(cameras: Sequence[Camera]) -> Orbit:
    """The average circle of upright cameras that stand all round a subject and face it."""
    poses = poses_of(cameras)
    down, forward, eyes = poses[:, :3, 1], poses[:, :3, 2], poses[:, :3, 3]
    # The point nearest to every line of sight, by least squares.
    across = np.eye(3) - forward[:, :, None] * forward[:, None, :]
    target = np.linalg.solve(across.sum(axis=0), np.einsum("nij,nj->i", across, eyes))

    # Upright cameras keep their x axes level, so up is the direction that those leave out.
    up = np.linalg.svd(poses[:, :3, 0], full_matrices=False).Vh[-1]
    up *= -np.sign(down.sum(axis=0) @ up)

    heights = (eyes - target) @ up
    spokes = eyes - target - heights[:, None] * up
    offset = unit(spokes[0]) * np.linalg.norm(spokes, axis=1).mean() + heights.mean() * up
    return Orbit(target, up, offset, field_of_view(cameras[0]))
