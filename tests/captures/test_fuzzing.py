"""A damaged capture loads, as finite numbers, or is refused by name. Nothing else may happen."""

import json
from functools import partial
from random import Random

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from splatwise.captures import load_capture
from splatwise.captures.colmap import ColmapCamera, write_model
from splatwise.captures.photos import read_mask
from splatwise.captures.staging import staging_of
from splatwise.sfm.stills import camera_of, copy_still
from tests.captures.builders import save_capture, save_transforms, small_model, turned, write_text
from tests.fuzzing import ROUNDS, WARNINGS, fuzz, mangled, misshapen, reworded

pytestmark = WARNINGS

OPTIONAL = {"k1": 0.01, "k4": 0, "p1": 0, "camera_model": "OPENCV", "is_fisheye": False}
OPTIONAL |= {"camera_angle_x": 0.8, "camera_angle_y": 0.6, "distortion_params": [0] * 6}


def use(path):
    capture = load_capture(path)
    assert capture.points.isfinite().all()
    for view in capture.views:
        assert view.camera.viewmat.isfinite().all()
        assert view.camera.K.isfinite().all()
    capture.views[0].photo()
    staging_of(capture)


@pytest.mark.parametrize("stem", ["cameras", "images", "points3D"])
@pytest.mark.parametrize(("write", "damage"), [(write_model, mangled), (write_text, reworded)])
def test_colmap(tmp_path, stem, write, damage):
    camera = ColmapCamera("OPENCV_FISHEYE", 42, 30, (30, 31, 20, 16, 0.1, 0.01, 0, 0))
    save_capture(tmp_path, small_model(camera=camera, points=6), write=write)
    files = [*tmp_path.glob(f"sparse/0/{stem}.*")]
    assert fuzz(files, damage, Random(0), partial(use, tmp_path), tmp_path) > 0.1


@pytest.mark.parametrize(("damage", "rounds"), [(misshapen, 3 * ROUNDS), (mangled, ROUNDS)])
def test_transforms(tmp_path, damage, rounds):
    table = json.loads((path := save_transforms(tmp_path)).read_bytes())
    table["frames"][0] |= OPTIONAL
    path.write_text(json.dumps(table))
    assert fuzz([path], damage, Random(0), partial(use, path), tmp_path, rounds) > 0.1


def test_seed_points(tmp_path):
    path = save_transforms(tmp_path, small_model(points=6))
    files = [tmp_path / "points.ply"]
    assert fuzz(files, reworded, Random(0), partial(use, path), tmp_path) > 0.1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp"])
def test_photos(tmp_path, suffix):
    exif, path, still = turned(6), tmp_path / f"a.{suffix}", tmp_path / "still.jpg"
    exif[Base.Model], exif[IFD.Exif] = "Phone", {Base.FocalLength: 4.5}
    exif[IFD.GPSInfo] = {1: "N", 2: (48.0, 0.0, 1.5)}
    noise = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(noise).save(path, exif=exif.tobytes())

    def use():
        copy_still(path, still, 6)
        camera_of(still)
        read_mask(path)

    assert fuzz([path], mangled, Random(0), use, tmp_path) > 0.1
