"""Seed points other than a capture's own."""

from dataclasses import replace
from pathlib import Path

import torch

from splatwise.captures.capture import Capture
from splatwise.captures.clouds import read_cloud
from splatwise.core.errors import InputError


def reseeded(capture: Capture, path: Path) -> Capture:
    """With the vertices of a PLY file, which is in the capture's coordinates, as its points."""
    positions, colors = read_cloud(path)
    points = torch.from_numpy(positions - capture.origin).float()
    if not (finite := points.isfinite().all(dim=1)).any():  # a depth camera marks gaps with NaN
        raise InputError(f"{path} holds no points to start from")
    return replace(capture, points=points[finite], colors=torch.from_numpy(colors)[finite] / 255)
