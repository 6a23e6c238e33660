"""Finding floaters: Gaussians that hang in the empty space in front of the cameras.

They tint the edge of a photo or two, which lowers the loss, and then fog every view nearby.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splatwise.captures import Camera
from splatwise.training.background.sky import Sky

_NEIGHBOUR = 10  # the scene starts at this nearest seed point; nearer ones may be outliers
_CLEAR_SHARE = 0.5  # of the way from a camera to the scene
_MAX_SIGHTINGS = 5  # what more photos agree on is kept: it may be a surface without seed points


class FreeSpace:
    """A ball around each camera, which the seed points say is empty, and the way to the sky."""

    def __init__(self, cameras: Sequence[Camera], points: Tensor, sky: Sky | None = None) -> None:
        self.cameras, self.points, self.sky = cameras, points, sky
        viewmats = np.stack([camera.viewmat.double().numpy() for camera in cameras])
        self._eyes = np.linalg.inv(viewmats)[:, :3, 3]
        tree = KDTree(points.numpy(), balanced_tree=False)
        distances, _ = tree.query(self._eyes, [min(_NEIGHBOUR, len(points))])
        self._radii = _CLEAR_SHARE * np.ravel(distances)

    def floaters(self, means: Tensor) -> Tensor:
        """Which of `means` [N, 3] lie in a ball and in few photos, [N] bool."""
        points = means.detach().nan_to_num().double().cpu().numpy()
        suspect = np.zeros(len(points), bool)
        tree = KDTree(points, balanced_tree=False)
        for eye, radius in zip(self._eyes, self._radii, strict=True):
            suspect[tree.query_ball_point(eye, radius)] = True
        near = torch.from_numpy(points[suspect])
        suspect[suspect] = count_sightings(self.cameras, near).numpy() <= _MAX_SIGHTINGS
        return torch.from_numpy(suspect).to(means.device)


def count_sightings(cameras: Sequence[Camera], points: Tensor) -> Tensor:
    """[N]: how many photos each of `points` [N, 3] lies in. Both are on the CPU."""
    # Camera by camera, so that nothing is as large as the photos times the Gaussians.
    counts = torch.zeros(len(points), dtype=torch.int32)
    for camera in cameras if len(points) else ():
        counts += camera.project(points)[1]
    return counts
