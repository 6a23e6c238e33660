"""A model from its file, as the commands that look at it want it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splatwise import formats
from splatwise.captures import Capture, load_capture
from splatwise.captures.landmarks import check_poses, following
from splatwise.core.errors import InputError
from splatwise.core.splats import Splats, Vector, vector
from splatwise.editing.framing import visibility


def direction_of(axis: str) -> Vector:
    """Of a name such as "z" or "-y"."""
    return vector(np.eye(3)["xyz".index(axis[-1])] * (-1 if "-" in axis else 1) + 0.0)


def open_capture(source: Path, splats: Splats, model: Path) -> Capture:
    """The capture of the model that was read from `model`, in that model's frame."""
    capture = following(load_capture(source), splats)
    check_poses(splats, capture, model, source)
    return capture


def open_model(path: Path, *, up: str | None = None, antialiased: bool = False) -> Splats:
    """`up`, an axis such as "z" or "-y", and `antialiased` take the place of what the file says."""
    splats = formats.load(path)
    if not visibility(splats).any():
        raise InputError(f"{path} has no visible Gaussians")
    staging = splats.staging
    if up is not None:
        staging = replace(staging, up=direction_of(up))
    if antialiased and splats.flat:
        raise InputError(f"{path} is a 2DGS model, which cannot be antialiased")
    if antialiased:
        staging = replace(staging, antialiased=True)
    return replace(splats, staging=staging)
