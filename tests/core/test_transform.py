from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.splats import with_sh_degree
from splatwise.core.transform import moved, transformed
from tests.formats.models import STAGING, SURVEY, discs, front_view, picture, scene
from tests.support import relative_error

TURN = Rotation.from_rotvec([0.7, -1.9, 0.4]).as_matrix()


def covariances(splats):
    axes = quat_to_rotmat(splats.quats.double()) * splats.log_scales.double().exp()[:, None]
    return axes @ axes.mT


@pytest.mark.parametrize(
    "splats", [scene(degree=3), scene(degree=4), discs(scene())], ids=["3", "4", "discs"]
)
@pytest.mark.parametrize(
    "turn", [TURN, np.diag([1.0, -1, -1]), -TURN], ids=["any", "half", "mirror"]
)
def test_turning_scene_and_camera_together_leaves_the_image(splats, turn):
    scale, offset = 2.5, np.array([3.0, -1, 0.5])
    placed = moved(transformed(splats, scale * turn), offset)
    viewmat = front_view().double().numpy()
    viewmat[:3, 3] = scale * viewmat[:3, 3] - turn.T @ offset
    viewmat[:3, :3] = turn.T
    want = picture(splats)
    assert relative_error(picture(placed, torch.from_numpy(viewmat), scale), want) < 3e-4
    # The harmonics matter to that picture, and so does turning them.
    assert relative_error(picture(with_sh_degree(splats, splats.sh_degree - 1)), want) > 0.05
    unturned = replace(placed, shN=splats.shN)
    assert relative_error(picture(unturned, torch.from_numpy(viewmat), scale), want) > 0.05


def test_an_uneven_stretch_carries_the_covariances():
    matrix = torch.from_numpy(TURN @ np.diag([1, 3, -0.5]))
    want = matrix @ covariances(scene()) @ matrix.T
    assert relative_error(covariances(transformed(scene(), matrix.numpy())), want) < 1e-6


def test_staging_follows():
    placed = moved(transformed(replace(scene(), staging=STAGING), 2 * TURN), [1, 2, 3]).staging
    assert_close(np.array(placed.up), TURN @ STAGING.up)
    assert_close(np.array(placed.view.eye), 2 * TURN @ STAGING.view.eye + [1, 2, 3])
    assert_close(np.array(placed.view.target), 2 * TURN @ STAGING.view.target + [1, 2, 3])
    assert (placed.view.fov, placed.antialiased) == (STAGING.view.fov, True)


@pytest.mark.parametrize("count", [1, 400])
def test_far_places_go_into_the_origin_and_near_ones_out_of_it(count):
    splats = scene(count)
    far = moved(splats, SURVEY)
    assert far.origin == SURVEY
    assert torch.equal(far.means, splats.means)

    turned = transformed(far, TURN)
    want = (splats.means.double().numpy() + SURVEY) @ TURN.T
    assert_close(turned.means.double().numpy() + turned.origin, want, rtol=0, atol=1e-6)

    near = moved(far, 1 - np.array(SURVEY))
    assert near.origin == (0, 0, 0)
    assert_close(near.means, splats.means + 1)
