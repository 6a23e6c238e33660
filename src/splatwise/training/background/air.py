"""Finding haze: Gaussians that hang where the photos see through to the sky."""

import torch
from torch import Tensor

from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.splats import sh_to_rgb
from splatwise.training.background.sky import Sky, color_gap
from splatwise.training.background.thumbnails import pixels_of
from splatwise.training.model import GaussianModel

_LEAST_PHOTOS, _LEAST_SHARE = 2, 1 / 3  # of those that have it in sight; others may see it hidden
_WIRE_CONTRAST = 0.3
_WIRE_WIDTH, _LARGE = 0.2, 3  # standard deviations, in pixels of a thumbnail
_REACH = 1.0  # standard deviations along an axis


def haze(model: GaussianModel, sky: Sky) -> Tensor:
    """[N] bool, carved as for a visual hull. A large Gaussian is tried at its axes' ends too."""
    means, sizes = model["means"].cpu(), model["scales"].exp().cpu()
    near = (means - sky.centre).norm(dim=1) < sky.radius / 2
    (large,) = (near & (sizes.amax(dim=1) > _LARGE * sky.pixel_size)).nonzero(as_tuple=True)
    axes = (quat_to_rotmat(model["quats"].cpu()[large]) * sizes[large, None]).mT
    ends = means[large, None] + _REACH * torch.cat([axes, -axes], dim=1)
    owners = torch.cat([near.nonzero()[:, 0], large.repeat_interleave(6)])
    in_air = _in_air(
        torch.cat([means[near], ends.flatten(0, 1)]),
        sh_to_rgb(model["sh0"][:, 0]).cpu()[owners],
        sizes.median(dim=1).values[owners] < _WIRE_WIDTH * sky.pixel_size,
        sky,
    )
    return torch.zeros_like(near).index_fill_(0, owners[in_air], True).to(model["means"].device)


def _in_air(points: Tensor, colors: Tensor, thin: Tensor, sky: Sky) -> Tensor:
    """What is `thin` and stands out from the sky may be a wire, too fine for a thumbnail."""
    points = points.T.contiguous().T  # as `pixels_of` reads them
    in_sight, before_sky = torch.zeros(2, len(points), dtype=torch.int16).unbind()
    for thumbnail in sky.thumbnails:
        index, seen = pixels_of(thumbnail.camera, points)
        ids = (seen & thumbnail.free.index_select(0, index)).nonzero()[:, 0]
        stands_out = color_gap(colors[ids], thumbnail.colors[index[ids]]) > _WIRE_CONTRAST
        before_sky[ids] += ~(stands_out & thin[ids])
        in_sight += seen
    return (before_sky >= _LEAST_PHOTOS) & (before_sky >= _LEAST_SHARE * in_sight)
