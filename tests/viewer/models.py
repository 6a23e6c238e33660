"""A model whose colours, depths and normals are known."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from splatwise.core.splats import Splats, Staging, Viewpoint, rgb_to_sh

FROM_MINUS_Y = Staging(up=(0, 0, 1), view=Viewpoint((0, -4, 0), (0, 0, 0), 0.7))


def globe(count=2000, *, flat=False, scale=1.0):
    """A unit sphere of thin tiles. Red grows along x, green along y and blue along z."""
    z = np.linspace(-1, 1, count + 2)[1:-1]
    tilts, turns = np.arccos(z), np.pi * (3 - 5**0.5) * np.arange(count)
    rotations = Rotation.from_euler("yz", np.stack([tilts, turns], axis=1))
    normals = torch.tensor(rotations.apply([0, 0, 1])).float()
    scales = scale * torch.tensor([3, 3, 0.03][: 3 - flat]) / count**0.5
    return Splats(
        means=scale * normals,
        quats=torch.tensor(np.roll(rotations.as_quat(), 1, axis=1)).float(),
        log_scales=scales.log().repeat(count, 1),
        opacity_logits=torch.full((count,), 4.0),
        sh0=rgb_to_sh((normals + 1) / 2)[:, None],
        shN=torch.zeros(count, 3, 3),
    )
