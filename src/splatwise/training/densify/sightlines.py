"""What the photos cannot see: a Gaussian's extent along their lines of sight."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.core.geometry import quat_to_rotmat
from splatwise.training.background.sky import Sky
from splatwise.training.model import GaussianModel
from splatwise.training.viewpoints import Viewpoints

# Standard deviations, as shares of the distance to the nearest camera.
_LARGEST, LARGEST_UNCHECKED = 0.4, 0.05
LEAST_SIGHTINGS = 2  # photos; one alone says nothing of a Gaussian's depth
LEAST_SHOWN = 0.01  # of the length of an axis that points at the camera


class Sightlines:
    def __init__(self, viewpoints: Viewpoints, points: Tensor) -> None:
        self._viewpoints, self.is_survey = viewpoints, viewpoints.survey(points)
        shares = LARGEST_UNCHECKED, _LARGEST
        self.largest = shares if self.is_survey else shares[::-1]  # in the photos, and outside

    def foreshortening(self, means: Tensor, quats: Tensor) -> Tensor:
        """[N, 3]: the share of each axis's length that the nearest camera sees."""
        rays = normalize(means - self._viewpoints.nearest(means), dim=1)
        along = (quat_to_rotmat(quats) * rays[:, :, None]).sum(1)
        return (1 - along.square()).clamp(min=LEAST_SHOWN**2).sqrt()

    def limit_sizes(self, model: GaussianModel, sky: Sky | None) -> None:
        """Shrink the giants.

        One that reaches a camera is a backdrop in the photos, but fog wherever it sorts in front.
        Far smaller ones are fog if they hang outside the photos and only tint their edges. In a
        survey those lie on the ground and soften its end, and it is the others that need the
        limit: their halves would land high above and below the ground.
        """
        means, log_scales = model["means"], model["scales"]
        sizes = log_scales.amax(1).exp()
        distances = self._viewpoints.box_distances(means)  # in a survey, these clear nearly all
        (ids,) = (sizes > LARGEST_UNCHECKED * distances).nonzero(as_tuple=True)
        distances[ids] = self._viewpoints.distances(means[ids]).clamp_(min=1e-30)
        large = sizes > LARGEST_UNCHECKED * distances
        ids = (large & sky.in_scene(means) if sky else large).nonzero()[:, 0]
        seen = self._viewpoints.sightings(means[ids]) >= LEAST_SIGHTINGS
        shares = torch.where(seen, *self.largest)
        log_scales[ids] = log_scales[ids].minimum((shares * distances[ids]).log()[:, None])
