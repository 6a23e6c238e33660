"""Seed points that come as a PLY file."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from splatwise.core.errors import InputError
from splatwise.formats.ply import holds_only_points, read_ply_points

Cloud = tuple[NDArray[np.float64], NDArray[np.uint8]]  # positions and colours, each [P, 3]

# Of Inria's trainer, nerfstudio, Brush, LichtFeld Studio, the scanning apps and COLMAP's fusion.
_USUAL_STEMS = ("points3d", "sparse_pc", "init", "pointcloud", "point_cloud", "points", "fused")


def read_cloud(path: Path) -> Cloud:
    points, colors, origin = read_ply_points(path)
    return points.double().numpy() + origin, (255 * colors).nan_to_num().round().byte().numpy()


def cloud_among(folders: Sequence[Path], first: Sequence[str] = ()) -> Cloud:
    """The points of a file with a usual name, or else of the only point cloud. There may be none.

    The names `first`, in the first folder, are taken even if they hold splats.
    """
    for path in (folders[0] / name for name in first):
        if path.is_file():
            return read_cloud(path)
    files = [x for folder in dict.fromkeys(folders) for x in sorted(folder.glob("*.[pP][lL][yY]"))]
    for path in (x for stem in _USUAL_STEMS for x in files if x.stem.lower() == stem):
        if _is_cloud(path):
            return read_cloud(path)
    if len(clouds := list(filter(_is_cloud, files))) == 1:
        warnings.warn(f"taking the seed points from {clouds[0]}", stacklevel=2)
        return read_cloud(clouds[0])
    return np.empty((0, 3)), np.empty((0, 3), np.uint8)


def _is_cloud(path: Path) -> bool:
    with suppress(InputError):  # a file that nothing names is no reason to refuse the capture
        return holds_only_points(path)
    return False
