from dataclasses import replace

import torch

from splatwise import TrainConfig, Trainer, load_capture
from splatwise.captures import Camera
from splatwise.captures.demo import write_demo_capture
from splatwise.training.densify.floaters import FreeSpace

WALL = torch.cartesian_prod(torch.linspace(-1, 1, 21), torch.linspace(-1, 1, 21), torch.ones(1) * 4)


def cameras(count):
    """Side by side, 0.01 apart, and 4 from the wall."""
    K = torch.tensor([[50.0, 0, 32], [0, 50, 24], [0, 0, 1]])
    viewmats = torch.eye(4).repeat(count, 1, 1)
    viewmats[:, 0, 3] = 0.01 * torch.arange(count)
    return [Camera(viewmat, K, 64, 48) for viewmat in viewmats]


def floaters(count, means, points=WALL):
    return FreeSpace(cameras(count), points).floaters(torch.tensor(means)).tolist()


def test_only_the_nearer_half_of_the_way_to_the_scene_is_cleared():
    assert floaters(3, [[0, 0, 1.9], [0, 0, 2.1], [0, 0, 4.0]]) == [True, False, False]


def test_what_many_photos_show_is_kept():
    in_view, beside, behind = [0, 0, 1.0], [1.0, 0, 0.5], [0, 0, -1.0]
    assert floaters(6, [in_view, beside, behind]) == [False, True, True]


def test_stray_seed_points_do_not_shrink_the_clearance():
    strays = torch.tensor([[0, 0, 0.1]]).repeat(3, 1)
    assert floaters(3, [[0, 0, 1.0]], torch.cat([WALL, strays])) == [True]


def test_a_single_seed_point_is_no_floater():
    assert floaters(3, [[0, 0, 4.0]], torch.tensor([[0, 0, 4.0]])) == [False]


def test_training_removes_floaters(tmp_path):
    write_demo_capture(tmp_path, views=4, size=(32, 24))
    capture = load_capture(tmp_path)
    behind = (capture.views[0].camera.viewmat.inverse() @ torch.tensor([0, 0, -0.3, 1]))[:3]
    points = torch.cat([capture.points[::50], behind + 0.01 * torch.eye(4, 3)])
    seeded = replace(capture, points=points, colors=torch.full_like(points, 0.5))
    means = Trainer(seeded, TrainConfig(steps=140)).train().means
    assert (means - behind).norm(dim=-1).min() > 1
