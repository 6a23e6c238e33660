from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from splatwise import render
from splatwise.captures import Camera, load_capture
from splatwise.captures.colmap import ColmapCamera
from splatwise.core.camera import FISHEYE_REACH
from splatwise.core.errors import InputError
from splatwise.core.splats import splats_from_points
from tests.captures.builders import save_capture, small_model
from tests.support import require

WIDTH, HEIGHT = 160, 120
LENSES = [
    ("SIMPLE_RADIAL", (150, 80, 60, 0.15)),
    ("SIMPLE_RADIAL", (150, 80, 60, -0.2)),
    ("RADIAL", (150, 77, 64, -0.2, 0.08)),
    ("OPENCV", (150, 140, 83, 58, 0.1, -0.05, 0.01, -0.02)),
    ("FULL_OPENCV", (150, 140, 83, 58, 0.2, -0.1, 0.01, -0.02, 0.05, 0.3, -0.04, 0.02)),
    ("SIMPLE_FISHEYE", (170, 80, 60)),
    ("FISHEYE", (170, 160, 83, 58)),
    ("SIMPLE_RADIAL_FISHEYE", (150, 80, 60, 0.1)),
    ("RADIAL_FISHEYE", (150, 77, 64, 0.2, -0.05)),
    ("OPENCV_FISHEYE", (150, 140, 83, 58, 0.2, -0.1, 0.05, 0.02)),
    ("THIN_PRISM_FISHEYE", (150, 140, 83, 58, 0.3, -0.1, 0.01, -0.02, 0.05, 0.02, 0.01, -0.02)),
    (
        "RAD_TAN_THIN_PRISM_FISHEYE",
        (
            150,
            140,
            83,
            58,
            0.3,
            -0.1,
            0.05,
            0.02,
            -0.03,
            0.04,
            0.01,
            -0.02,
            0.01,
            0.02,
            -0.01,
            0.03,
        ),
    ),
    ("FOV", (150, 140, 83, 58, 0.7)),
    ("SIMPLE_DIVISION", (150, 80, 60, 0.1)),
    ("DIVISION", (150, 140, 83, 58, -0.15)),
    ("EUCM", (150, 140, 83, 58, 0.3, 1.2)),
]
WIDE_LENSES = [
    ("OPENCV_FISHEYE", (70, 68, 83, 58, 0.03, -0.01, 0.002, 0)),  # 160 degrees across the diagonal
    ("SIMPLE_FISHEYE", (56, 80, 60)),  # 205 degrees
    ("THIN_PRISM_FISHEYE", (75, 75, 80, 60, 0.02, 0, 0.005, -0.004, 0, 0, 0.003, 0.002)),
    ("EUCM", (72, 72, 80, 60, 0.6, 1.1)),
]


def pixel_centres(width, height):
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).reshape(-1, 2) + 0.5


def pinhole_rays(camera):
    K = camera.K.double().numpy()
    return (pixel_centres(camera.width, camera.height) - K[:2, 2]) / K.diagonal()[:2]


def wallpaper(rays):
    """The colour that lies in each direction. Half a pixel is worth up to 7 levels, or more."""
    rays = rays / np.sqrt(1 + np.square(rays).sum(axis=1, keepdims=True))
    return 128 + 100 * np.sin(20 * rays @ np.array([[1, 0, 0.7], [0, 1, 0.7]]))


def through(root, model, params, downscale=1):
    """A view of the wallpaper through one of COLMAP's lenses, and that lens."""
    oracle = require("pycolmap").Camera(model=model, width=WIDTH, height=HEIGHT, params=params)
    save_capture(root, small_model(["a.png"], ColmapCamera(model, WIDTH, HEIGHT, params)))
    photo = wallpaper(np.nan_to_num(oracle.cam_from_img(pixel_centres(WIDTH, HEIGHT))))
    pixels = photo.round().astype(np.uint8).reshape(HEIGHT, WIDTH, 3)
    Image.fromarray(pixels).save(root / "images/a.png")
    return load_capture(root, downscale).views[0], oracle


def test_every_lens_of_colmaps_is_covered():
    plain = {"SIMPLE_PINHOLE", "PINHOLE", "EQUIRECTANGULAR", "INVALID"}
    assert {model for model, _ in LENSES} == {
        *require("pycolmap").CameraModelId.__members__
    } - plain


@pytest.mark.parametrize("downscale", [1, 2])
@pytest.mark.parametrize(("model", "params"), LENSES)
def test_undistortion_shows_what_a_pinhole_would(tmp_path, model, params, downscale):
    view, oracle = through(tmp_path, model, params, downscale)
    assert not view.camera.fisheye
    rays = pinhole_rays(view.camera)
    assert np.abs(view.photo().numpy().reshape(-1, 3) - wallpaper(rays)).mean() < downscale

    # Every pixel comes from inside the photo, and the view is as wide as that allows.
    source = oracle.img_from_cam(np.column_stack([rays, np.ones(len(rays))]))
    assert 0 < np.minimum(source, (WIDTH, HEIGHT) - source).min() < downscale
    ours = np.column_stack(view.lens.project(*rays.T)) * (WIDTH, HEIGHT)
    np.testing.assert_allclose(ours, source, atol=1e-6)


@pytest.mark.parametrize(("model", "params"), WIDE_LENSES)
def test_a_wide_lens_becomes_an_ideal_fisheye(tmp_path, model, params):
    view, oracle = through(tmp_path, model, params)
    assert view.camera.fisheye
    rays = view.camera.rays(torch.from_numpy(pixel_centres(WIDTH, HEIGHT))).numpy()
    seen = rays[:, 2] > np.cos(FISHEYE_REACH)
    photo = view.photo().numpy().reshape(-1, 3)
    assert not photo[~seen].any()
    assert np.abs(photo - wallpaper(rays[:, :2] / rays[:, 2:]))[seen].mean() < 2

    # Nearly all that the photo shows within that reach is kept.
    slopes = oracle.cam_from_img(pixel_centres(WIDTH, HEIGHT))
    shown = np.column_stack([slopes, np.ones(len(slopes))])
    shown = shown[np.hypot(*slopes.T) < np.tan(FISHEYE_REACH)]
    camera = replace(view.camera, viewmat=torch.eye(4))
    assert camera.project(torch.from_numpy(shown))[1].double().mean() > 0.9


@pytest.mark.parametrize("fisheye", [False, True])
def test_a_camera_projects_its_rays_back_and_as_the_renderer_does(fisheye):
    K = torch.tensor([[30.0, 0, 33], [0, 28, 22], [0, 0, 1]])
    camera, pixel = Camera(torch.eye(4), K, 64, 48, fisheye), torch.tensor([[55.5, 10.5]])
    point = 3 * camera.rays(pixel)
    landed, seen = camera.project(torch.cat([point, -point]))
    torch.testing.assert_close(landed[:1], pixel)
    assert seen.tolist() == [True, False]
    dot = splats_from_points(point, torch.ones(1, 3), opacity=0.9)
    image = render(dot, camera, planes=["color"]).color
    assert divmod(int(image[..., 0].argmax()), 64) == (10, 55)


def test_a_lens_without_distortion_is_a_pinhole(tmp_path):
    camera = ColmapCamera("SIMPLE_RADIAL", 42, 30, (50, 21, 15, 0))
    view = load_capture(save_capture(tmp_path, small_model(camera=camera))).views[0]
    assert view.lens is None
    assert view.camera.K[0, 0] == 50


def test_the_view_stops_short_of_where_the_polynomial_folds(tmp_path):
    camera = ColmapCamera("SIMPLE_RADIAL", 42, 30, (25, 21, 15, -0.5))
    view = load_capture(save_capture(tmp_path, small_model(camera=camera))).views[0]
    fold = (1 / (3 * 0.5)) ** 0.5  # where r (1 + k r^2) peaks
    assert 0.9 * fold < np.linalg.norm(pinhole_rays(view.camera), axis=1).max() < fold


def test_a_failed_calibration_is_refused(tmp_path):
    camera = ColmapCamera("SIMPLE_RADIAL", 42, 30, (50, 21, 15, 1e4))
    with pytest.raises(InputError, match="calibration"):
        load_capture(save_capture(tmp_path, small_model(camera=camera)))
