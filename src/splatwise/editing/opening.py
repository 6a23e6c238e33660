"""A model from its file, as the commands that look at it want it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splatwise import formats
from splatwise.core.errors import InputError
from splatwise.core.splats import Splats
from splatwise.editing.framing import visibility


def open_model(path: Path, *, up: str | None = None, antialiased: bool = False) -> Splats:
    """`up`, an axis such as "z" or "-y", and `antialiased` take the place of what the file says."""
    splats = formats.load(path)
    if not visibility(splats).any():
        raise InputError(f"{path} has no visible Gaussians")
    staging = splats.staging
    if up is not None:
        x, y, z = (np.eye(3)["xyz".index(up[-1])] * (-1 if "-" in up else 1)).tolist()
        staging = replace(staging, up=(x, y, z))
    if antialiased and splats.flat:
        raise InputError(f"{path} is a 2DGS model, which cannot be antialiased")
    if antialiased:
        staging = replace(staging, antialiased=True)
    return replace(splats, staging=staging)
