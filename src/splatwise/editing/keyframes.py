"""Key frames: a few views that a film passes through, and their file."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from splatwise.core.camera import Camera
from splatwise.core.errors import InputError
from splatwise.core.json_tree import JsonTree
from splatwise.core.placement import levelled
from splatwise.core.splats import Vector, Viewpoint, vector
from splatwise.core.unpacking import FormatError, cause_of
from splatwise.editing.poses import Array, pinhole, upright_axes

MOST_KEYFRAMES = 1000


@dataclass(frozen=True, eq=False)
class KeyframePath:
    """Through each view exactly and at equal intervals, starting and stopping gently."""

    views: Sequence[Viewpoint]
    up: Array

    def cameras(self, frames: int, width: int, height: int) -> list[Camera]:
        views = [*self.views] * (2 if len(self.views) == 1 else 1)
        eyes, targets = np.array([x.eye for x in views]), np.array([x.target for x in views])
        # It turns about whichever moves less: round a subject and not through it, or on the spot.
        orbits = np.ptp(targets, axis=0).sum() < np.ptp(eyes, axis=0).sum()
        level = levelled(self.up).rotation
        x, y, z = level @ (targets - eyes).T
        angles = np.unwrap(np.arctan2(y, x)), np.arctan2(z, np.hypot(x, y))
        lengths = np.linalg.norm(targets - eyes, axis=1), [view.fov for view in views]
        stops = np.column_stack([targets if orbits else eyes, *angles, *lengths])

        spline = CubicSpline(np.linspace(0, 1, len(stops)), stops, bc_type="clamped")
        route = spline(np.linspace(0, 1, frames))
        turns, tilts, distances, fovs = route.clip(stops.min(axis=0), stops.max(axis=0))[:, 3:].T
        flat = np.cos(tilts)
        sights = (
            np.column_stack([flat * np.cos(turns), flat * np.sin(turns), np.sin(tilts)]) @ level
        )
        eyes = route[:, :3] - orbits * distances[:, None] * sights
        return [
            pinhole(upright_axes(sight, self.up), eye, fov, width, height)
            for eye, sight, fov in zip(eyes, sights, fovs, strict=True)
        ]


def encode_keyframes(views: Sequence[Viewpoint]) -> bytes:
    """Of views in the world, that is with the model's origin added."""
    rows = ({"eye": x.eye, "target": x.target, "fov": math.degrees(x.fov)} for x in views)
    return ("[\n  " + ",\n  ".join(map(json.dumps, rows)) + "\n]\n").encode()


def read_keyframes(path: Path, origin: Vector) -> list[Viewpoint]:
    """Relative to `origin`."""
    try:
        rows = JsonTree.parse(path.read_bytes())
        if not 1 <= len(rows) <= MOST_KEYFRAMES:
            raise FormatError(f"it has {len(rows):,} key frames; expected 1 to {MOST_KEYFRAMES:,}")
        numbers = [
            [*x["eye"].numbers(3), *x["target"].numbers(3), *x["fov"].numbers(1)] for x in rows
        ]
        return [viewpoint_of(x, origin) for x in numbers]
    except (FormatError, InputError, OSError) as error:
        raise InputError(f"{path}: {cause_of(error)}") from error


def viewpoint_of(numbers: Sequence[float], origin: Vector) -> Viewpoint:
    """From an eye and a target in the world, and a field of view in degrees."""
    eye, target = np.reshape(numbers[:6], (2, 3)) - origin
    if not (1e-12 < math.dist(eye, target) < 1e12 and abs(eye).max() < 1e12):
        raise InputError("a view needs an eye and a target that are finite and apart")
    if not 0.1 <= numbers[6] <= 179:
        raise InputError(f"a field of view must be from 0.1 to 179 degrees, not {numbers[6]}")
    return Viewpoint(vector(eye), vector(target), math.radians(numbers[6]))
