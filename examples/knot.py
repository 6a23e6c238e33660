"""A scene for the examples, so that they need no data: a striped knot, and cameras round it."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

import splatwise
from splatwise import Camera, Splats


def knot(count: int = 8000) -> Splats:
    """A tube of Gaussians along a trefoil, about one unit in radius."""
    along = torch.linspace(0, math.tau, count)[:, None]
    around = 2.4 * torch.arange(count)[:, None]  # by the golden angle, which covers it evenly
    outward = torch.cat([(2 * along).cos(), 0 * along, (2 * along).sin()], 1)
    up = torch.tensor([0.0, -1, 0])
    spine = (0.6 + 0.3 * (3 * along).cos()) * outward + 0.35 * (3 * along).sin() * up
    points = spine + 0.13 * (around.cos() * outward + around.sin() * up)

    rainbow = 0.6 + 0.4 * (along + torch.tensor([0, 2.1, 4.2])).cos()
    stripes = 0.75 + 0.25 * (40 * along + around).sin().sign()
    return splatwise.splats_from_points(points, rainbow * stripes, sh_degree=0, opacity=0.9)


def camera_at(azimuth: float, elevation: float, size: int) -> Camera:
    """It faces the knot from three units away. Angles are in radians."""
    forward = normalize(
        torch.tensor([math.sin(azimuth), math.tan(elevation), math.cos(azimuth)]), dim=0
    )
    right = torch.tensor([math.cos(azimuth), 0, -math.sin(azimuth)])
    viewmat = torch.eye(4)
    viewmat[:3, :3] = torch.stack([right, forward.cross(right, 0), forward])
    viewmat[2, 3] = 3
    K = torch.tensor([[1.25 * size, 0, size / 2], [0, 1.25 * size, size / 2], [0, 0, 1]])
    return Camera(viewmat, K, size, size)


def photograph(splats: Splats, camera: Camera) -> Tensor:
    """The image [H, W, 3]."""
    return splatwise.render(splats, camera, planes=["color"]).color
