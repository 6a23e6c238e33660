"""Cameras that lie far from all the others: a solver's mistakes, or overviews."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splatwise.core.camera import Camera

_BULK = 0.75  # of the cameras, which are taken to be in their right places
_GAP = 3  # times the scene's radius; a walk, however long, has no such gap between its photos
_MOST_POINTS = 20_000
_LEAST_SEEN = 0.1  # of the points that there are for each camera
_LEAST_SPAN = 0.05  # of the photo's side, which the points that it sees must cover


def eyes_of(cameras: Sequence[Camera]) -> NDArray[np.float64]:
    """[V, 3], where they stand."""
    viewmats = np.stack([camera.viewmat.double().numpy() for camera in cameras])
    return np.linalg.inv(viewmats)[:, :3, 3].astype(np.float64)


def remote(eyes: NDArray[np.float64], points: Tensor) -> NDArray[np.bool_]:
    """[V]: those beyond a wide, empty shell around most of the cameras and their subject."""
    middle = np.median(eyes, axis=0)
    distances = np.linalg.norm(eyes - middle, axis=1)
    outer = np.sort(distances)[int(_BULK * (len(eyes) - 1)) :]
    radius = outer[0]
    if len(points):
        radius = max(radius, np.median(np.linalg.norm(points.double().numpy() - middle, axis=1)))
    (gaps,) = np.nonzero(np.diff(outer) > _GAP * radius)
    return np.asarray(distances > outer[gaps[0] if len(gaps) and radius else -1])


def sees_the_scene(camera: Camera, landmarks: Tensor, cameras: int) -> bool:
    """Whether `landmarks` [P, 3] fill a fair part of its photo, as they must if it is posed right.

    They are the seed points or, for want of any, the places of the other cameras.
    """
    landmarks = landmarks[:: len(landmarks) // _MOST_POINTS + 1]
    pixels, seen = camera.project(landmarks)
    if seen.sum() < max(3, _LEAST_SEEN * len(landmarks) / cameras):
        return False
    low, high = pixels[seen].quantile(pixels.new_tensor([0.05, 0.95]), dim=0)
    return bool(((high - low) / torch.tensor([camera.width, camera.height])).max() > _LEAST_SPAN)
