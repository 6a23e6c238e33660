"""Which features of two photos show the same points."""

from types import ModuleType

import numpy as np
import pycolmap
from numpy.typing import NDArray
from pycolmap import Camera, TwoViewGeometry, TwoViewGeometryConfiguration

from splatwise.sfm.solver.features import LENGTH, Descriptors

Matches = NDArray[np.uint32]  # [M, 2]: a feature of each photo

SEED = 0
_FEWEST_MATCHES = 15  # seven fit any fundamental matrix, and a few more do by chance
# COLMAP's limits: on the angle between two descriptors, and on its ratio to the runner-up's.
_LARGEST_ANGLE, _LARGEST_RATIO = 0.7, 0.8
_STILL = 1.0  # pixels


def match(kernels: ModuleType, first: Descriptors, second: Descriptors) -> Matches:
    """The features that are each other's nearest, and clearly so."""
    if not len(first) or not len(second):
        return np.empty((0, 2), np.uint32)
    nearest, leading = np.empty(len(first), np.int32), np.empty((2, len(first)), np.uint16)
    best_of_second = np.empty(len(second), np.uint16)
    kernels.nearest_descriptors(
        rows=len(first),
        columns=len(second),
        first=first.view(np.uint16),
        second=second.view(np.uint16),
        nearest=nearest,
        best=leading[0],
        runner_up=leading[1],
        best_of_second=best_of_second,
    )
    angle, next_angle = np.arccos(np.minimum(leading / LENGTH**2, 1))
    clear = (angle < _LARGEST_ANGLE) & (angle < _LARGEST_RATIO * next_angle)
    kept = np.flatnonzero(clear & (leading[0] == best_of_second[nearest]))
    _, once = np.unique(nearest[kept], return_index=True)  # two may tie for one
    return np.column_stack([kept[once], nearest[kept[once]]]).astype(np.uint32)


def verify(
    cameras: tuple[Camera, Camera],
    places: tuple[NDArray[np.float64], NDArray[np.float64]],
    matches: Matches,
    tolerance: float = 4.0,
) -> TwoViewGeometry:
    """The matches that one motion of the camera explains to `tolerance` pixels, if enough do."""
    # What stays put in the frame is a watermark, a car's bonnet or the room behind a turntable.
    shifts = places[0][matches[:, 0]] - places[1][matches[:, 1]]
    matches = matches[np.linalg.norm(shifts, axis=1) > _STILL]
    geometry = TwoViewGeometry()
    if len(matches) < _FEWEST_MATCHES:
        return geometry
    first, second = places[0][matches[:, 0]], places[1][matches[:, 1]]
    # Matches that pass the ratio test are mostly right, so few trials are needed.
    options = pycolmap.RANSACOptions(max_error=tolerance, confidence=0.999, random_seed=SEED)
    options.min_num_trials, options.max_num_trials = 20, 1000
    if all(map(is_perspective, cameras)):  # which needs no focal length
        if fit := pycolmap.estimate_fundamental_matrix(first, second, options):
            geometry.config, geometry.F = TwoViewGeometryConfiguration.UNCALIBRATED, fit["F"]
    elif fit := pycolmap.estimate_essential_matrix(first, second, *cameras, options):
        geometry.config, geometry.E = TwoViewGeometryConfiguration.CALIBRATED, fit["E"]
    if fit and fit["num_inliers"] >= _FEWEST_MATCHES:
        geometry.inlier_matches = matches[fit["inlier_mask"]]
    return geometry


def is_perspective(camera: Camera) -> bool:
    return bool(camera.model == pycolmap.CameraModelId.RADIAL)
