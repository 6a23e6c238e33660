"""What the photos cannot see: a Gaussian's extent along their lines of sight."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.core.geometry import quat_to_rotmat
from splatwise.training.background.sky import Sky
from splatwise.training.model import GaussianModel
from splatwise.training.viewpoints import Viewpoints

# Standard deviations, as shares of the distance to the nearest camera.
_LARGEST, _LARGEST_UNCHECKED = 0.4, 0.05
_SIGHTINGS = 2  # photos; one alone says nothing of a Gaussian's depth


class Sightlines:
    def __init__(self, viewpoints: Viewpoints, points: Tensor) -> None:
        self._viewpoints, self.is_survey = viewpoints, viewpoints.survey(points)

    def foreshortening(self, means: Tensor, quats: Tensor) -> Tensor:
        """[N, 3]: the share of each axis's length that the nearest camera sees."""
        rays = normalize(means - self._viewpoints.nearest(means), dim=1)
        along = (quat_to_rotmat(quats) * rays[:, :, None]).sum(1)
        return (1 - along.square()).clamp(min=1e-4).sqrt()

    def limit_sizes(self, model: GaussianModel, sky: Sky | None) -> None:
        """Shrink the giants.

        One that reaches a camera is a backdrop in the photos, but fog wherever it sorts in front.
        Far smaller ones are fog if they hang outside the photos and only tint their edges. In a
        survey those lie on the ground and soften its end, and it is the others that need the
        limit: their halves would land high above and below the ground.
        """
        means, log_scales = model["means"], model["scales"]
        distances = self._viewpoints.distances(means).clamp_(min=1e-30)
        ids = (log_scales.amax(1).exp() > _LARGEST_UNCHECKED * distances).nonzero()[:, 0]
        if sky:
            ids = ids[(means[ids] - sky.centre.to(means)).norm(dim=1) < sky.radius / 2]
        seen = self._viewpoints.sightings(means[ids]) >= _SIGHTINGS
        shares = torch.where(seen == self.is_survey, _LARGEST_UNCHECKED, _LARGEST)
        log_scales[ids] = log_scales[ids].minimum((shares * distances[ids]).log()[:, None])
