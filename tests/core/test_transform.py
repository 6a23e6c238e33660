from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from splatwise.core.errors import InputError
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.splats import Splats, moved, with_sh_degree
from splatwise.formats.rows import FIELDS
from tests.formats.models import STAGING, SURVEY, assert_same, discs, front_view, picture, scene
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
    placed = moved(splats.transformed(scale * turn), offset)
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
    assert relative_error(covariances(scene().transformed(matrix.numpy())), want) < 1e-6


def test_staging_follows():
    placed = moved(replace(scene(), staging=STAGING).transformed(2 * TURN), [1, 2, 3]).staging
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

    turned = far.transformed(TURN)
    want = (splats.means.double().numpy() + SURVEY) @ TURN.T
    assert_close(turned.means.double().numpy() + turned.origin, want, rtol=0, atol=1e-6)

    near = moved(far, 1 - np.array(SURVEY))
    assert near.origin == (0, 0, 0)
    assert_close(near.means, splats.means + 1)


def test_an_affine_matrix_turns_and_then_moves():
    splats = replace(scene(), staging=STAGING, attributes={"labels": torch.arange(400)})
    matrix = np.eye(4)
    matrix[:3] = np.c_[2 * TURN, [1, 2, 3]]
    got = splats.transformed(torch.from_numpy(matrix))
    assert_same(got, moved(splats.transformed((2 * TURN).tolist()), [1, 2, 3]))
    assert torch.equal(got.attributes["labels"], torch.arange(400))


def test_gradients_pass_through_a_similarity():
    def placed(*tensors):
        result = Splats(*tensors).transformed(np.block([[2 * TURN, np.ones((3, 1))], [0, 0, 0, 1]]))
        return tuple(getattr(result, name) for name in FIELDS)

    tensors = [getattr(scene(2, 2), name).double().requires_grad_() for name in FIELDS]
    assert torch.autograd.gradcheck(placed, tensors)
    with pytest.raises(InputError, match="uneven stretch passes no gradient"):
        Splats(*tensors).transformed(np.diag([1, 2, 3]))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.eye(4)[:3], r"shape \[3, 4\]"),
        (np.diag([1, 1, 0]), "singular"),
        (np.diag([1, 1, np.nan]), "finite"),
        (np.tri(4), "translation in the last column"),
        (torch.eye(4, requires_grad=True), "takes no gradient"),
    ],
)
def test_a_bad_matrix_is_refused(matrix, message):
    with pytest.raises(InputError, match=message):
        scene().transformed(matrix)
