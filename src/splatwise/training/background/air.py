"""Finding haze: Gaussians that hang where the photos see through to the sky."""

import torch
from torch import Tensor

from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.splats import sh_to_rgb
from splatwise.training.background.sky import Sky, color_gap
from splatwise.training.background.thumbnails import pixels_of
from splatwise.training.constants import on_device
from splatwise.training.model import GaussianModel

LEAST_PHOTOS, LEAST_SHARE = 2, 1 / 3  # of those that have it in sight; others may see it hidden
WIRE_CONTRAST = 0.3
WIRE_WIDTH, LARGE = 0.2, 3  # standard deviations, in pixels of a thumbnail
REACH = 1.0  # standard deviations along an axis


def haze(model: GaussianModel, sky: Sky) -> Tensor:
    """[N] bool, carved as for a visual hull. A large Gaussian is tried at its axes' ends too."""
    means, sizes, count = model["means"], model["scales"].exp(), len(model)
    near = sky.in_scene(means)
    (large,) = (near & (sizes.amax(dim=1) > LARGE * sky.pixel_size)).nonzero(as_tuple=True)
    axes = (quat_to_rotmat(model["quats"][large]) * sizes[large, None]).mT
    ends = means[large, None] + REACH * torch.cat([axes, -axes], dim=1)
    points = torch.cat([means, ends.flatten(0, 1)])
    owners = torch.cat([torch.arange(count, device=means.device), large.repeat_interleave(6)])
    in_air = _in_air(points, sky)

    # What is thin and stands out from the sky may be a wire, too fine for a thumbnail.
    thin = (sizes < WIRE_WIDTH * sky.pixel_size).sum(1) >= 2
    (wires,) = (in_air & thin[owners]).nonzero(as_tuple=True)
    in_air[wires] = _in_air(points[wires], sky, sh_to_rgb(model["sh0"][owners[wires], 0]))

    in_air[large] |= in_air[count:].view(-1, 6).any(1)
    return near & in_air[:count]


def _in_air(points: Tensor, sky: Sky, colors: Tensor | None = None) -> Tensor:
    """[N] bool. With `colors` [N, 3], a photo counts only if its sky has much the same."""
    points, device = points.T.contiguous().T, points.device  # as `pixels_of` reads them
    in_sight, before_sky = points.new_zeros(2, len(points), dtype=torch.int16).unbind()
    for thumbnail in sky.thumbnails:
        index, seen = pixels_of(thumbnail.camera, points)
        in_sight += seen
        seen &= on_device(thumbnail.free, device).index_select(0, index)
        if colors is not None:
            behind = on_device(thumbnail.colors, device).index_select(0, index)
            seen &= ~(color_gap(colors, behind) > WIRE_CONTRAST)
        before_sky += seen
    return (before_sky >= LEAST_PHOTOS) & (before_sky >= LEAST_SHARE * in_sight)
