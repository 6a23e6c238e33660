import numpy as np
import pytest
import torch
from PIL import Image
from PIL.ExifTags import IFD, Base

from splatwise import Camera, Capture, View
from splatwise.captures.staging import staging_of
from splatwise.captures.telemetry import telemetry_of
from tests.cli.running import splatwise
from tests.sfm.flight import SCRAMBLE, grid, save_tagged, scrambled

BLANK = np.zeros((30, 40), np.uint8)


def test_the_focal_plane_gives_a_shrunk_photos_focal_length(tmp_path):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.FocalLength: 5.0, Base.FocalPlaneXResolution: 25.4 * 600}
    exif[IFD.Exif] |= {Base.ExifImageWidth: 4000, Base.ExifImageHeight: 3000}
    Image.fromarray(BLANK).save(tmp_path / "a.jpg", exif=exif)
    assert telemetry_of(tmp_path / "a.jpg").focal == pytest.approx(0.75)


@pytest.mark.parametrize("source", ["gimbal", "GPS"])
def test_a_posed_captures_up_comes_from_its_tags(tmp_path, source):
    """One heading and a slanted view, by which the photos alone cannot tell."""
    truth, views = grid(3, 4, pitch=-60), []
    truth.rotations[:] = truth.rotations[0]
    posed = scrambled(truth)
    for k, (rotation, eye) in enumerate(zip(posed.rotations, posed.eyes, strict=True)):
        fix = truth.eyes[k] / [111_195, 111_195, 1] + [10, 0, 0]
        tags = {"fix": fix} if source == "GPS" else {"GimbalPitchDegree": -60}
        viewmat = torch.eye(4)
        viewmat[:3] = torch.from_numpy(np.column_stack([rotation, -rotation @ eye]))
        camera = Camera(viewmat, torch.tensor([[30.0, 0, 20], [0, 30, 15], [0, 0, 1]]), 40, 30)
        views.append(View(f"{k}.jpg", save_tagged(tmp_path / f"{k}.jpg", BLANK, **tags), camera))
    points = torch.from_numpy(posed.points).float()
    up = staging_of(Capture(tuple(views), points, points)).up
    assert up @ SCRAMBLE.rotation[:, 2] > np.cos(np.radians(1))


def test_info_says_what_the_photos_carry(tmp_path, capsys):
    save_tagged(tmp_path / "a.jpg", BLANK, (-70, -33, 5), 24, GimbalPitchDegree=-90)
    save_tagged(tmp_path / "b.jpg", BLANK, (-70, -33.001, 5))
    assert splatwise("info", tmp_path) == 0
    said = capsys.readouterr().out
    assert "GPS (2), focal length (1), gimbal angles (1)" in said
    assert "0 by 111 m, at latitude -33.00100, longitude -70.00000" in said
