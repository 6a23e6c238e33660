"""The Gaussians that the sky starts as."""

import math

import torch
from torch.nn.functional import normalize

from splatwise.core.splats import Splats, rgb_to_sh
from splatwise.training.background.sky import Sky, lattice

_OVERLAP = 3  # spacings by which it goes on behind the skyline, where seed points hid it
_WIDTH = 0.8  # a standard deviation, in spacings; at which neighbours leave no gap
_THICKNESS = 0.01  # of the width
_OPACITY = 0.9


def shell_of(sky: Sky, most: int) -> Splats:
    """No more than `most` flat, nearly opaque Gaussians that face the scene."""
    spacing = sky.spacing
    while True:
        directions = lattice(spacing)
        colors = sky.colors_towards(directions, _OVERLAP)
        covered = colors[:, 0].isfinite()
        if (count := int(covered.sum())) <= most:
            break
        spacing *= 1.02 * math.sqrt(count / most)
    directions, width = directions[covered], _WIDTH * spacing * sky.radius
    x, y, z = directions.unbind(1)
    return Splats(
        means=sky.centre + sky.radius * directions,
        quats=normalize(torch.stack([1 + z, -y, x, 0 * z], 1)),  # the shortest turn from +z
        log_scales=torch.tensor([width, width, _THICKNESS * width]).log().repeat(count, 1),
        opacity_logits=torch.full((count,), math.log(_OPACITY / (1 - _OPACITY))),
        sh0=rgb_to_sh(colors[covered])[:, None],
        shN=torch.zeros(count, 0, 3),
    )
