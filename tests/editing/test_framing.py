"""Orbits found from a model alone, and from a capture's cameras."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from splatwise import InputError
from splatwise.core.splats import Staging, Viewpoint, splats_from_points
from splatwise.editing.framing import orbit_around
from splatwise.editing.orbit import Orbit, orbit_among
from splatwise.editing.poses import poses_of, unit


def ball(count=1000):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def ball_on_plane(normal):
    """A unit ball that touches a wide plane through the origin."""
    plane = np.random.default_rng(1).uniform(-6, 6, (2000, 3)) * [1, 1, 0]
    turn, _ = Rotation.align_vectors([normal], [[0, 0, 1]])
    return turn.apply(np.concatenate([ball() + np.array([0, 0, 1]), plane]))


def model(points):
    points = torch.tensor(points, dtype=torch.float32)
    return splats_from_points(points, torch.ones_like(points), sh_degree=0, opacity=0.9)


def screen_span(orbit, points):
    """How far `points` reach from the middle of any frame; 1 is the edge of the shorter side."""
    spans = []
    for camera in orbit.cameras(8, 100, 100):
        local = points @ camera.viewmat[:3, :3].numpy().T + camera.viewmat[:3, 3].numpy()
        assert (local[:, 2] > 0).all()
        spans.append(np.abs(local[:, :2] / local[:, 2:]).max() * camera.K[0, 0].item() / 50)
    return max(spans)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_an_object_fills_the_frame_despite_floaters(scale):
    thing = (ball() + 7) * scale
    floaters = np.random.default_rng(2).normal(size=(50, 3)) * 500 * scale
    splats = model(np.concatenate([floaters, thing]))
    splats.means[0] = torch.nan
    orbit = orbit_around(splats)
    assert 0.6 < screen_span(orbit, thing) < 1
    np.testing.assert_allclose(orbit.up, [0, -1, 0])


@pytest.mark.parametrize("up", [(0, -1, 0), (0, 1, 0), (0, 0, 1), (0.2, -0.5, -0.8)])
def test_the_floor_gives_up(up):
    up = unit(np.array(up, dtype=float))
    orbit = orbit_around(model(ball_on_plane(up)))
    assert orbit.up @ up > 0.99
    assert orbit.front is None
    assert 0.4 < screen_span(orbit, ball() + up) < 1


def test_the_orbit_stays_in_front_of_a_wall():
    normal = unit(np.array([-1.0, 0.1, -1.0]))
    orbit = orbit_around(model(ball_on_plane(normal)))
    assert orbit.up[1] < -0.99
    for camera in orbit.cameras(8, 10, 10):
        assert camera.viewmat.inverse()[:3, 3].numpy() @ normal > 2


def test_a_given_up_is_used():
    orbit = orbit_around(replace(model(ball()), staging=Staging(up=(1, 0, 0))))
    for camera in orbit.cameras(4, 10, 10):
        assert camera.viewmat[1, 0] < -0.8  # the image's y axis points down
        assert camera.viewmat.det().item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_gaussians_are_framed(count):
    points = ball(count)
    orbit = orbit_around(model(points))
    assert orbit.distance > 0
    assert screen_span(orbit, points) < 1


def test_an_invisible_model_is_refused():
    splats = model(ball())
    with pytest.raises(InputError, match="no visible"):
        orbit_around(replace(splats, opacity_logits=splats.opacity_logits - 20))


def test_an_orbit_is_recovered_from_its_cameras():
    want = Orbit(np.array([1.0, 2, 3]), unit(np.array([1.0, -2, 0.5])), np.array([3.0, -1, 1]), 0.7)
    got = orbit_among(want.cameras(7, 40, 30))
    for name in ("target", "up", "offset", "fov"):
        np.testing.assert_allclose(getattr(got, name), getattr(want, name), atol=1e-5)


@pytest.mark.parametrize("eye", [(5, -2, 3), (0, 0, 9)], ids=["aslant", "straight above"])
def test_an_orbit_starts_at_the_recorded_view(eye):
    staging = Staging(up=(0, 0, 1), view=Viewpoint(eye, (0, 0, 1), 0.5))
    orbit = orbit_around(replace(model(ball_on_plane((0, 0, 1))), staging=staging))
    poses = poses_of(orbit.cameras(4, 10, 10))
    np.testing.assert_allclose(poses[0, :3, 3], eye, atol=1e-5)
    np.testing.assert_allclose(poses[0, :3, 2], unit(np.subtract((0, 0, 1), eye)), atol=1e-5)
    np.testing.assert_allclose(poses[:, 2, 0], 0, atol=1e-5)  # the horizon is level
    assert (orbit.fov, orbit.front) == (0.5, None)


@pytest.mark.parametrize("degrees", [-60, 0, 30])
def test_from_a_view_to_one_side_the_sway_is_still_about_the_walls_normal(degrees):
    eye = 5 * np.cos(np.radians(degrees)), 5 * np.sin(np.radians(degrees)), 1
    staging = Staging(up=(0, 0, 1), view=Viewpoint(eye, (0, 0, 0), 0.5))
    orbit = orbit_around(replace(model(ball_on_plane((1, 0, 0))), staging=staging))
    x, y, _ = poses_of(orbit.cameras(90, 10, 10))[:, :3, 3].T
    angles, reach = np.degrees(np.arctan2(y, x)), max(45, abs(degrees))
    np.testing.assert_allclose(
        [angles[0], angles.min(), angles.max()], [degrees, -reach, reach], atol=2
    )
