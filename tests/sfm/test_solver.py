import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from PIL.ExifTags import IFD, Base
from scipy.spatial.transform import Rotation

from splatwise import load, load_capture
from splatwise.captures.colmap import read_model
from splatwise.sfm.stills import copy_still
from tests.captures.builders import save_photo, turned
from tests.cli.running import contents, splatwise
from tests.sfm.room import photograph, walk
from tests.support import require

PHOTOS = 10


def room(model, params, size=(240, 180)):
    camera = require("pycolmap").Camera(model=model, width=size[0], height=size[1], params=params)
    return [photograph(camera, *pose) for pose in zip(*walk(PHOTOS), strict=True)]


def check_poses(capture):
    """Hold the poses to the truth, and return the rotation from the room to the capture."""
    rotations, eyes = walk(PHOTOS)
    poses = np.linalg.inv([view.camera.viewmat.double().numpy() for view in capture.views])
    between = Rotation.from_matrix(poses[:, :3, :3]) * rotations.inv()
    assert np.degrees((between * between.mean().inv()).magnitude()).max() < 1
    found, true = (x - x.mean(axis=0) for x in (poses[:, :3, 3], between.mean().apply(eyes)))
    assert np.abs(found / found.std() - true / true.std()).max() < 0.1
    return between.mean()


@pytest.mark.slow
def test_phone_photos_become_a_model_in_one_command(tmp_path):
    photos, out = tmp_path / "my photos", tmp_path / "out"
    photos.mkdir()
    for index, pixels in enumerate(room("SIMPLE_RADIAL", (220, 120, 90, -0.05))):
        turns, orientation = [(0, 1), (1, 6), (2, 3)][index % 3]  # as the phone was held
        stored = Image.fromarray(np.rot90(pixels, turns))
        stored.save(photos / f"é {index}.JPG", quality=95, exif=turned(orientation))
    before = contents(photos)

    assert splatwise("train", photos, "-o", out, "--eval", "--steps", 200) == 0
    assert contents(photos) == before
    assert json.loads((out / "metrics.json").read_text())["psnr"] > 24
    to_capture = check_poses(load_capture(out))
    assert to_capture.apply([0, -1, 0]) @ load(out / "splats.ply").staging.up > 0.99

    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(threads + 1)
        assert splatwise("poses", photos, "-o", tmp_path / "again") == 0
    finally:
        torch.set_num_threads(threads)
    assert contents(tmp_path / "again/sparse") == contents(out / "sparse")


@pytest.mark.slow
def test_a_wide_fisheye_is_solved_and_trained_through(tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    for index, pixels in enumerate(room("SIMPLE_RADIAL_FISHEYE", (112, 120, 90, 0.02))):
        Image.fromarray(pixels).save(photos / f"{index}.png")
    assert splatwise("train", photos, "-o", out, "--lens", "fisheye", "--eval", "--steps", 200) == 0
    check_poses(capture := load_capture(out))
    assert all(view.camera.fisheye for view in capture.views)
    assert read_model(out).cameras[1].params[0] == pytest.approx(112, rel=0.03)
    assert json.loads((out / "metrics.json").read_text())["psnr"] > 24


@pytest.mark.slow
def test_blank_photos_get_advice(tmp_path, capsys):
    require("pycolmap")
    for name in "abc":
        save_photo(tmp_path / f"photos/{name}.png", (64, 48))
    assert splatwise("poses", tmp_path / "photos", "-o", tmp_path / "out") == 1
    assert "none of the 3 photos could be posed. Walk round" in capsys.readouterr().err


def test_the_solver_reads_a_shrunk_photos_lens(tmp_path):
    require("pycolmap")
    exif = turned(6)
    exif[IFD.Exif] = {Base.FocalLengthIn35mmFilm: 26}
    Image.new("RGB", (64, 48)).save(tmp_path / "photo.jpg", exif=exif)
    copy_still(tmp_path / "photo.jpg", tmp_path / "still.jpg", 32)
    camera = require("splatwise.sfm.solver.lenses").camera_of(
        tmp_path / "still.jpg", "perspective", 1
    )
    assert camera.focal_length == pytest.approx(32 * 26 / 35, rel=0.05)


def test_a_solver_that_dies_is_reported(tmp_path, monkeypatch, capsys):
    require("pycolmap")
    for name in "abc":
        save_photo(tmp_path / f"photos/{name}.png")
    (python := tmp_path / "python").write_text("#!/bin/sh\necho last words >&2\nkill -9 $$\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    assert splatwise("poses", tmp_path / "photos", "-o", tmp_path / "out") == 1
    said = capsys.readouterr().err
    assert "ended with signal 9" in said
    assert "last words" in said
    assert not contents(tmp_path / "out")
