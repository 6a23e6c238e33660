import pytest
import torch

from splatwise import Camera
from splatwise.training import viewpoints
from splatwise.training.viewpoints import Viewpoints


@pytest.fixture
def scene(monkeypatch):
    monkeypatch.setattr(viewpoints, "_PRODUCTS", 500)
    generator = torch.Generator().manual_seed(0)
    eyes, points = (3 * torch.randn(count, 3, generator=generator) for count in (7, 400))
    models = ["pinhole"] * 5 + ["fisheye", "ortho"]
    cameras = [
        Camera.look_at(eye, (0, 0, 0), width=64, height=40, model=model)
        for eye, model in zip(eyes, models, strict=True)
    ]
    return cameras, eyes, points


def test_sightings_are_those_of_each_camera(scene):
    cameras, _, points = scene
    expected = sum(camera.project(points)[1].int() for camera in cameras)
    assert Viewpoints(cameras).sightings(points).tolist() == expected.tolist()
    assert Viewpoints(cameras).sightings(points[:0]).tolist() == []


def test_distances_are_to_the_nearest_eye(scene):
    cameras, eyes, points = scene
    found, gaps = Viewpoints(cameras), (points[:, None] - eyes).norm(dim=2)
    radii = torch.linspace(0, 3, len(eyes))
    torch.testing.assert_close(found.distances(points), gaps.amin(1))
    torch.testing.assert_close(found.nearest(points), eyes[gaps.argmin(1)])
    assert found.within(radii, points).tolist() == (gaps <= radii).any(1).tolist()
