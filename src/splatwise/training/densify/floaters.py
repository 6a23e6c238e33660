"""Finding floaters: Gaussians that hang in the empty space in front of the cameras.

They tint the edge of a photo or two, which lowers the loss, and then fog every view nearby.
"""

from collections.abc import Sequence

import torch
from scipy.spatial import KDTree
from torch import Tensor

from splatwise.captures import Camera
from splatwise.training.background.sky import Sky
from splatwise.training.viewpoints import Viewpoints

_NEIGHBOUR = 10  # the scene starts at this nearest seed point; nearer ones may be outliers
_CLEAR_SHARE = 0.5  # of the way from a camera to the scene
MAX_SIGHTINGS = 5  # what more photos agree on is kept: it may be a surface without seed points


class FreeSpace:
    """A ball around each camera, which the seed points say is empty, and the way to the sky."""

    def __init__(self, cameras: Sequence[Camera], points: Tensor, sky: Sky | None = None) -> None:
        self.viewpoints, self.points, self.sky = Viewpoints(cameras), points, sky
        tree = KDTree(points.numpy(), balanced_tree=False)
        distances, _ = tree.query(self.viewpoints.eyes.numpy(), [min(_NEIGHBOUR, len(points))])
        self.radii = _CLEAR_SHARE * torch.tensor(distances).flatten()

    def floaters(self, means: Tensor) -> Tensor:
        """Which of `means` [N, 3] lie in a ball and in few photos, [N] bool."""
        suspect = self.viewpoints.within(self.radii, means)
        few = self.viewpoints.sightings(means[suspect]) <= MAX_SIGHTINGS
        return suspect.masked_scatter(suspect, few)
