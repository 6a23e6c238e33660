"""Where a film's camera goes: by default, through key frames, and for one picture."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import splatwise
from splatwise import Camera, InputError
from splatwise.editing.default_path import default_path
from splatwise.editing.keyframes import KeyframePath, read_keyframes
from splatwise.editing.poses import poses_of
from tests.cli.running import splatwise as command
from tests.surfaces.scenes import field_scan, photographed
from tests.viewer.models import FROM_MINUS_Y, globe

FRAMES = [
    {"eye": [10, -4, 0], "target": [10, 0, 0], "fov": 40},
    {"eye": [14, 0, 1], "target": [10, 0, 0], "fov": 30},
    {"eye": [10, 5, 0], "target": [10, 0, 1], "fov": 40},
]


def eyes_of(path, frames=40):
    return poses_of(path.cameras(frames, 32, 24))[:, :3, 3]


def filmed(folder, splats, eyes_and_targets):
    look = {"width": 32, "height": 24, "fov": 0.7}
    cameras = [Camera.look_at(*x, (0, 0, 1), **look) for x in eyes_and_targets]
    return default_path(photographed(replace(splats, staging=FROM_MINUS_Y), cameras, folder)[0])


def ring(turns):
    return np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])


def test_in_a_room_it_keeps_away_from_the_walls(tmp_path):
    sights = ring(np.arange(16) * math.tau / 16)
    path = filmed(tmp_path, globe(scale=3), [(0.5 * x, 3 * x) for x in sights])
    assert np.linalg.norm(eyes_of(path), axis=1).max() < 1


@pytest.mark.parametrize("arc", [math.pi / 2, 1.9 * math.pi])
def test_round_an_object_it_goes_as_far_as_the_photos_did(tmp_path, arc):
    path = filmed(
        tmp_path, globe(), [(4 * x, (0, 0, 0)) for x in ring(np.linspace(-arc, arc, 12) / 2)]
    )
    x, y, _ = eyes_of(path).T
    assert np.abs(np.arctan2(y, x)).max() == pytest.approx(arc / 2, abs=0.3)


def test_over_a_flight_it_stays_high(tmp_path):
    assert eyes_of(default_path(field_scan(tmp_path)[0]))[:, 2].min() > 16  # the photos are at 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_film_passes_through_its_key_frames(tmp_path, encoding):
    (file := tmp_path / "film.json").write_text(
        json.dumps(FRAMES, indent=1), encoding, newline="\r\n"
    )
    path = KeyframePath(read_keyframes(file, (10, 0, 0)), np.array([0, 0, 1.0]))
    assert eyes_of(path, 9)[::4] == pytest.approx(
        np.array([[0, -4, 0], [4, 0, 1], [0, 5, 0]]), abs=1e-5
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "0 key frames"),
        ([FRAMES[0] | {"fov": 200}], "field of view"),
        ([FRAMES[0] | {"eye": [10, 0, 0]}], "apart"),
        ([{"eye": [0, 0, 1]}], "target"),
    ],
)
def test_bad_key_frames_are_named(tmp_path, rows, message):
    (file := tmp_path / "film.json").write_text(json.dumps(rows))
    with pytest.raises(InputError, match=rf"film\.json: .*{message}"):
        read_keyframes(file, (0, 0, 0))


def test_a_still_is_taken_from_a_distance_and_an_elevation(tmp_path):
    splatwise.save(model := tmp_path / "globe.ply", replace(globe(), staging=FROM_MINUS_Y))
    flags = "--distance", 8, "--elevation", 90, "--width", 201, "--height", 201
    assert command("render", model, "-o", tmp_path / "top.png", *flags) == 0
    picture = np.array(Image.open(tmp_path / "top.png"))
    assert picture[100, 100] == pytest.approx([128, 128, 255], abs=10)
    across = 201 * math.tan(math.asin(1 / 8)) / math.tan(0.35)
    assert (picture[100].max(axis=1) > 60).sum() == pytest.approx(across, abs=4)


def test_key_frames_on_opposite_sides_go_round_the_subject():
    views = [splatwise.Viewpoint((0, y, 0), (0, 0, 0), 0.7) for y in (-4, 4)]
    eyes = eyes_of(KeyframePath(views, np.array([0, 0, 1.0])), 21)
    assert np.linalg.norm(eyes, axis=1) == pytest.approx(4, abs=1e-5)


def test_a_crop_does_not_open_on_what_it_removed(tmp_path):
    aside = replace(globe(300), means=globe(300).means + 8)
    both = replace(splatwise.Splats.join([globe(300), aside]), staging=FROM_MINUS_Y)
    splatwise.save(model := tmp_path / "both.ply", both)
    assert command("convert", model, model, "--overwrite", "--sphere", 8, 8, 8, 2) == 0
    assert command("render", model, "-o", tmp_path / "still.png", "--width", 64) == 0
    assert np.array(Image.open(tmp_path / "still.png"))[24, 32].max() > 100
