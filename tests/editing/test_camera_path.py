"""Paths through a capture's cameras."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from splatwise.captures import View
from splatwise.editing.camera_path import CameraPath, upright_camera
from splatwise.editing.poses import pinhole, poses_of, upright_axes


def on_circle(angles, radius=1.0, shake=0.0):
    """Cameras that face the middle."""
    eyes = np.stack([np.cos(angles), np.sin(angles), np.zeros(len(angles))], axis=1)
    eyes += shake * np.random.default_rng(0).normal(size=eyes.shape)
    up = np.array([0, 0, 1.0])
    return [pinhole(upright_axes(-eye, up), radius * eye, 0.7, 40, 30) for eye in eyes]


@pytest.mark.parametrize("radius", [1e-3, 1, 1e3])
def test_it_passes_each_camera_in_order_at_an_even_pace(radius):
    stops = on_circle(np.array([0, 0.1, 0.2, 0.2, 1, 1.7, 2.5, 3.3, 4, 4.1, 5, 5.8]), radius)
    poses, wanted = poses_of(CameraPath(stops, radius).cameras(500, 40, 30)), poses_of(stops)
    poses[:, :3, 3] /= radius
    wanted[:, :3, 3] /= radius
    apart = np.abs(poses[:, None] - wanted).max(axis=(2, 3))
    assert apart.min(axis=0).max() < 0.01
    assert (np.diff(apart.argmin(axis=0)) >= 0).all()
    assert max(apart[0, 0], apart[-1, -1]) < 1e-5
    steps = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
    assert steps.max() < 1.05 * steps.min()
    np.testing.assert_allclose(poses[:, 2, 1], -1, atol=1e-4)  # upright all the way round


def test_the_shake_of_a_hand_is_taken_out():
    stops = on_circle(np.linspace(0, 3, 400), shake=0.003)
    before, after = (
        np.linalg.norm(np.diff(poses_of(cameras)[:, :3, 3], 2, axis=0), axis=1).mean()
        for cameras in (stops, CameraPath(stops, 1).cameras(400, 40, 30))
    )
    assert after < before / 20


@pytest.mark.parametrize("angles", [[1], [1, 1, 1], [1, 1.001], [1, 2], [1, 2, 1]])
def test_a_few_cameras_give_a_path(angles):
    stops = on_circle(np.array(angles, float))
    first, _, last = CameraPath(stops, 1).cameras(3, 40, 30)
    np.testing.assert_allclose(poses_of([first, last]), poses_of([stops[0], stops[-1]]), atol=1e-5)
    np.testing.assert_allclose(first.K, stops[0].K, rtol=1e-6)


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_camera_is_turned_as_its_photo_is_shown(tmp_path, orientation):
    (camera,), point = on_circle(np.array([0.0])), torch.tensor([0, 0.31, 0.2])
    photo, exif = Image.new("L", (40, 30)), Image.Exif()
    photo.putpixel(camera.project(point)[0].int().tolist(), 255)
    exif[ExifTags.Base.Orientation] = orientation
    photo.save(tmp_path / "photo.jpg", exif=exif, quality=100)
    shown = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "photo.jpg")))
    turned = upright_camera(View("photo.jpg", tmp_path / "photo.jpg", camera))
    x, y = turned.project(point)[0].int().tolist()
    assert shown.shape == (turned.height, turned.width)
    assert shown[y, x] > 200
