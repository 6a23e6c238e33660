"""Cameras as places and directions, in float64."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from splatwise.captures import Camera

Array = NDArray[np.float64]


def pinhole(axes: Array, eye: Array, fov: float, width: int, height: int) -> Camera:
    """The columns of `axes` are right, down and forward. `fov` spans the shorter side."""
    viewmat = np.eye(4)
    viewmat[:3, :3], viewmat[:3, 3] = axes.T, -eye @ axes
    focal = min(width, height) / 2 / math.tan(fov / 2)
    K = torch.tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
    return Camera(torch.from_numpy(viewmat).float(), K, width, height)


def poses_of(cameras: Sequence[Camera]) -> Array:
    """[C, 4, 4], camera to world."""
    viewmats: Array = np.stack([camera.viewmat.double().numpy() for camera in cameras])
    return np.linalg.inv(viewmats).astype(np.float64)


def field_of_view(camera: Camera) -> float:
    """In radians, across the shorter side."""
    return 2 * math.atan(min(camera.width, camera.height) / 2 / float(camera.K[1, 1]))


def upright_axes(forward: Array, up: Array) -> Array:
    """[3, 3] whose columns are right, down and `forward`, with right level."""
    forward = unit(forward)
    right = np.cross(forward, up)
    if np.linalg.norm(right) < 1e-6:  # looking straight down, as from a drone, any right is level
        right = np.cross(forward, np.eye(3)[np.abs(forward).argmin()])
    right = unit(right)
    return np.stack([right, np.cross(forward, right), forward], axis=1)


def unit(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)
