"""What the photos cannot see: a Gaussian's extent along their lines of sight."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.captures import Camera
from splatwise.core.geometry import quat_to_rotmat
from splatwise.training.background.sky import Sky
from splatwise.training.densify.floaters import count_sightings
from splatwise.training.model import GaussianModel

_PARALLEL = 0.985  # the length of the mean optical axis: about 10 degrees of spread
_SHALLOW = 0.5  # the spread of four in five seed points' depths, as a share of their median
# Standard deviations, as shares of the distance to the nearest camera.
_LARGEST, _LARGEST_UNCHECKED = 0.4, 0.05
_SIGHTINGS = 2  # photos; one alone says nothing of a Gaussian's depth


def is_survey(cameras: Sequence[Camera], points: Tensor) -> bool:
    """As from a drone: all photos face flat ground, and none shows a Gaussian from the side."""
    poses = _poses(cameras)
    axis = poses[:, :3, 2].mean(axis=0)
    depths = (points.numpy() - poses[:, :3, 3].mean(axis=0)) @ axis
    near, typical, far = np.quantile(depths, [0.1, 0.5, 0.9])
    return bool(np.linalg.norm(axis) > _PARALLEL and far - near < _SHALLOW * typical)


def _poses(cameras: Sequence[Camera]) -> NDArray[np.floating]:
    return np.linalg.inv(np.stack([camera.viewmat.double().numpy() for camera in cameras]))


class Sightlines:
    def __init__(self, cameras: Sequence[Camera], points: Tensor) -> None:
        self._cameras = cameras
        self._eyes = _poses(cameras)[:, :3, 3]
        self._tree = KDTree(self._eyes)
        self.is_survey = is_survey(cameras, points)

    def foreshortening(self, means: Tensor, quats: Tensor) -> Tensor:
        """[N, 3]: the share of each axis's length that the nearest camera sees."""
        rays = normalize(self._from_nearest(means), dim=1)
        along = (quat_to_rotmat(quats) * rays[:, :, None]).sum(1)
        return (1 - along.square()).clamp(min=1e-4).sqrt()

    def limit_sizes(self, model: GaussianModel, sky: Sky | None) -> None:
        """Shrink the giants.

        One that reaches a camera is a backdrop in the photos, but fog wherever it sorts in front.
        Far smaller ones are fog if they hang outside the photos and only tint their edges. In a
        survey those lie on the ground and soften its end, and it is the others that need the
        limit: their halves would land high above and below the ground.
        """
        self._limit(model, sky, _LARGEST)
        self._limit(model, sky, _LARGEST_UNCHECKED, seen=self.is_survey)

    def _limit(
        self, model: GaussianModel, sky: Sky | None, share: float, seen: bool | None = None
    ) -> None:
        """Of all, or of those whose centres are `seen` in several photos, or of the others."""
        means, log_scales = model["means"], model["scales"]
        # No camera is nearer than the box round them all, which spares most of the search.
        low, high = (means.new_tensor(x) for x in (self._tree.mins, self._tree.maxes))
        least = (means - means.clamp(low, high)).norm(dim=1)
        ids = (log_scales.amax(1).exp() > share * least).nonzero()[:, 0]
        limits = (share * self._from_nearest(means[ids]).norm(dim=1)).clamp(min=1e-30).log()
        large = log_scales[ids].amax(1) > limits
        if sky:
            large &= (means[ids] - sky.centre.to(means)).norm(dim=1) < sky.radius / 2
        ids, limits = ids[large], limits[large]
        if seen is not None:
            sightings = count_sightings(self._cameras, means[ids].cpu()).to(ids.device)
            chosen = (sightings >= _SIGHTINGS) == seen
            ids, limits = ids[chosen], limits[chosen]
        log_scales[ids] = log_scales[ids].minimum(limits[:, None])

    def _from_nearest(self, means: Tensor) -> Tensor:
        """[N, 3]: from the nearest camera to each."""
        points = means.nan_to_num().double().cpu().numpy()
        _, nearest = self._tree.query(points, workers=torch.get_num_threads())
        return means - means.new_tensor(self._eyes[np.minimum(nearest, len(self._eyes) - 1)])
