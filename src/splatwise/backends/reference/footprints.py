"""How strongly a splat covers a pixel: alpha = opacity exp(-falloff). Arguments broadcast."""

import torch
from torch import Tensor

from splatwise.core.rules import SURFEL_FILTER


def conic_falloff(offsets: Tensor, factors: Tensor) -> Tensor:
    """(a dx^2 + c dy^2) / 2 + b dx dy, as a sum of squares."""
    dx, dy = offsets.unbind(-1)
    a, shear, rest = factors.unbind(-1)
    return (a * (dx + shear * dy).square() + rest * dy * dy) / 2


def surfel_falloff(
    pixels: Tensor, offsets: Tensor, transforms: Tensor, depths: Tensor
) -> tuple[Tensor, Tensor]:
    """Also the depth of the ray's hit; `depths` where the screen-space filter is what shows."""
    # The pixel's column and row are each a plane, and so a line on the disc. They cross at the hit.
    z_row = transforms[..., 2, :]
    lines = pixels[..., None] * z_row[..., None, :] - transforms[..., :2, :]
    hit = lines[..., 0, :].cross(lines[..., 1, :], -1)
    filtered = SURFEL_FILTER * offsets.square().sum(-1)
    with torch.no_grad():
        on_disc = (hit[..., :2] / hit[..., 2:]).square().sum(-1) <= filtered
    uv1 = hit / hit[..., 2:].where(on_disc[..., None], 1)
    falloff = uv1[..., :2].square().sum(-1).where(on_disc, filtered) / 2
    return falloff.where(hit[..., 2] != 0, torch.inf), (z_row * uv1).sum(-1).where(on_disc, depths)


def ray_falloff(origins: Tensor, directions: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """At the Gaussian's peak along the ray; also the distance to that peak."""
    means, whiten = frames[..., :3], frames[..., 3:].view(*frames.shape[:-1], 3, 3)
    o = (whiten * (origins - means)[..., None, :]).sum(-1)
    g = (whiten * directions[..., None, :]).sum(-1)
    length = g.norm(dim=-1)
    unit = g / length[..., None]
    return unit.cross(o.expand_as(g), -1).square().sum(-1) / 2, -(o * unit).sum(-1) / length
