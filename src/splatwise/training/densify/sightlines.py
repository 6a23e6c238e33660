"""What the photos cannot see: a Gaussian's extent along their lines of sight."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.captures import Camera
from splatwise.core.geometry import quat_to_rotmat
from splatwise.training.background.sky import Sky
from splatwise.training.model import GaussianModel

_PARALLEL = 0.96  # the length of the mean optical axis: about 16 degrees of spread
_LARGEST = 0.05  # a standard deviation, as a share of the distance to the nearest camera
_SIGHTINGS = 2  # with fewer it lies at the model's edge, where a large one softens the end


class Sightlines:
    def __init__(self, cameras: Sequence[Camera]) -> None:
        self._cameras = cameras
        poses = np.linalg.inv(np.stack([camera.viewmat.double().numpy() for camera in cameras]))
        self._eyes = poses[:, :3, 3]
        self._tree = KDTree(self._eyes)
        # As in a drone's survey. No photo then shows a Gaussian from the side.
        self.are_parallel = bool(np.linalg.norm(poses[:, :3, 2].mean(axis=0)) > _PARALLEL)

    def foreshortening(self, means: Tensor, quats: Tensor) -> Tensor:
        """[N, 3]: the share of each axis's length that the nearest camera sees."""
        rays = normalize(self._from_nearest(means), dim=1)
        along = (quat_to_rotmat(quats) * rays[:, :, None]).sum(1)
        return (1 - along.square()).clamp(min=1e-4).sqrt()

    def limit_sizes(self, model: GaussianModel, sky: Sky | None) -> None:
        """Shrink the giants, whose halves would land far above and below the surface."""
        means, log_scales = model["means"], model["scales"]
        # No camera is nearer than the box round them all, which rules out nearly every Gaussian.
        low, high = (means.new_tensor(x) for x in (self._tree.mins, self._tree.maxes))
        least = (means - means.clamp(low, high)).norm(dim=1)
        ids = (log_scales.amax(1).exp() > _LARGEST * least).nonzero()[:, 0]
        limits = (_LARGEST * self._from_nearest(means[ids]).norm(dim=1)).clamp(min=1e-30).log()
        large = log_scales[ids].amax(1) > limits
        if sky:
            large &= (means[ids] - sky.centre.to(means)).norm(dim=1) < sky.radius / 2
        ids, limits = ids[large], limits[large]
        centres = means[ids].cpu()
        sightings = torch.zeros(len(ids), dtype=torch.int32)
        for camera in self._cameras if len(ids) else ():
            sightings += camera.project(centres)[1]
        seen = sightings.to(ids.device) >= _SIGHTINGS
        log_scales[ids[seen]] = log_scales[ids[seen]].minimum(limits[seen, None])

    def _from_nearest(self, means: Tensor) -> Tensor:
        """[N, 3]: from the nearest camera to each."""
        _, nearest = self._tree.query(means.nan_to_num().double().cpu().numpy())
        return means - means.new_tensor(self._eyes[np.minimum(nearest, len(self._eyes) - 1)])
