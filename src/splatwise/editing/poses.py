"""Cameras as places and directions, in float64."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from splatwise.captures import Camera
from splatwise.core import geometry

Array = NDArray[np.float64]


def pinhole(axes: Array, eye: Array, fov: float, width: int, height: int) -> Camera:
    """The columns of `axes` are right, down and forward. `fov` spans the shorter side."""
    _, down, forward = axes.T
    target = eye + forward * (1 + np.abs(eye).max())  # far enough not to be lost in rounding
    return Camera.look_at(eye, target, -down, fov=fov, width=width, height=height)


def poses_of(cameras: Sequence[Camera]) -> Array:
    """[C, 4, 4], camera to world."""
    return torch.stack([camera.camtoworld for camera in cameras]).double().numpy()


def field_of_view(camera: Camera) -> float:
    """In radians, across the shorter side."""
    return 2 * math.atan(min(camera.width, camera.height) / 2 / float(camera.K[1, 1]))


def upright_axes(forward: Array, up: Array) -> Array:
    """[3, 3] whose columns are right, down and `forward`, with right level."""
    vectors = (torch.tensor(vector, dtype=torch.float64) for vector in (forward, up))
    return geometry.upright_axes(*vectors).numpy()


def unit(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)
