"""What the solver is told of the world, and a whole survey from photos to a model."""

import json

import numpy as np
import pytest
import torch

from splatwise import load, load_capture
from splatwise.core.errors import InputError
from splatwise.sfm.survey import survey_of
from tests.cli.running import contents, splatwise
from tests.sfm.flight import HEIGHT, aerial_photo, grid, ground_height, save_tagged
from tests.support import require

SITE = np.array([334_000, 6_252_000, 20])  # in UTM 56S
BLANK = np.zeros((30, 40), np.uint8)
MARKS = """WGS84 UTM 56S
334001.5 6252002 21 9.5 14.5 a.jpg north
334001.5 6252002 21 14.5 29.5 b 2.jpg north
"""


def on_earth(places):
    to_degrees = require("pyproj").Transformer.from_crs(32756, 4326, always_xy=True)
    return np.transpose(to_degrees.transform(*(SITE + places).T))


@pytest.fixture
def surveyed(tmp_path):
    first, second = on_earth(np.array([[0, 0, 40], [10, 0, -30]]))
    angles = {"GimbalPitchDegree": -30, "GimbalRollDegree": 0, "RelativeAltitude": 39.5}
    photos = [
        save_tagged(tmp_path / "a.jpg", BLANK, first, focal35=24, **angles),
        save_tagged(tmp_path / "b 2.jpg", BLANK, second, orientation=6),
        save_tagged(tmp_path / "c.jpg", BLANK, (0, 0, 0), GimbalYawDegree=0, GimbalPitchDegree=0),
    ]

    def survey(text=None, crs=None):
        (gcp := tmp_path / "gcp_list.txt").write_bytes((text or "").encode())
        return survey_of(tmp_path, photos, gcp if text else None, crs)

    return survey


def test_tags_come_in_metres_of_the_utm_zone(surveyed):
    survey = surveyed()
    a, b, c = survey["photos"].values()
    assert survey["crs"] == "EPSG:32756"
    places = np.array([a["fix"], b["fix"]]) + survey["origin"] - SITE
    assert places == pytest.approx(np.array([[0, 0, 40], [10, 0, -30]]), abs=1e-3)
    assert (a["climb"], a["focal"]) == pytest.approx((39.5, 24 / 34.6))
    assert a["up"] == pytest.approx([0, -(0.75**0.5), -0.5])
    assert np.isnan([*c["fix"], *c["up"], c["climb"], c["focal"]]).all()


@pytest.mark.parametrize(
    "text",
    [
        MARKS,
        "\ufeff# by hand\r\n" + MARKS.replace(" ", "\t").replace("\n", " \r\n\r\n"),
        MARKS.replace("b 2.jpg", '"B 2.JPG"').replace("WGS84 UTM 56S", "epsg:32756"),
        MARKS.replace("WGS84 UTM 56S", "+proj=utm +zone=56 +south +datum=WGS84 +units=m"),
    ],
)
def test_control_points_are_marked_in_the_upright_originals(surveyed, text):
    survey = surveyed(text)
    (point,) = survey["control"]
    assert (survey["crs"], point["label"]) == ("EPSG:32756", "north")
    assert np.add(point["place"], survey["origin"]) == pytest.approx([334001.5, 6252002, 21])
    assert [x[1:] for x in point["sightings"]] == [["a.jpg", [0.25, 0.5]], ["b 2.jpg", [0.5, 0.75]]]


@pytest.mark.parametrize("unit", ["degrees", "feet"])
def test_control_points_in_other_units_come_in_metres(surveyed, unit):
    header, place = "EPSG:4326", on_earth(np.zeros((1, 3)))[0]
    if unit == "feet":
        header, place = "+proj=utm +zone=56 +south +datum=WGS84 +units=ft", SITE / 0.3048
    rows = [f"{' '.join(map(str, place))} 1 1 {name}" for name in ("a.jpg", "c.jpg")]
    survey = surveyed("\n".join([header, *rows]))
    assert np.add(survey["control"][0]["place"], survey["origin"]) == pytest.approx(SITE, abs=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("WGS84 UTM 56S\n", "", "line 1: .* is not a map's coordinate system"),
        ("WGS84 UTM 56S", "EPSG:4326", "line 2 is nowhere on Earth"),
        ("9.5", "9,5", "line 2: '9,5' is not a number"),
        ("9.5", "95", "line 2: pixel 95 14.5 is outside a.jpg"),
        (" a.jpg north", "", "line 2 is not `x y z"),
        ("a.jpg", "z.jpg", "there is no photo z.jpg"),
    ],
)
def test_a_bad_control_file_is_refused(surveyed, old, new, cause):
    with pytest.raises(InputError, match=cause):
        surveyed(MARKS.replace(old, new))


def test_a_chosen_system_must_keep_metres(surveyed):
    assert surveyed(crs="EPSG:7856")["crs"] == "EPSG:7856"
    for crs, cause in [("EPSG:4326", "not in metres"), ("EPSG:3857", "stretches"), ("x", "not a")]:
        with pytest.raises(InputError, match=cause):
            surveyed(crs=crs)


def save_flight(folder, truth, size=(320, 240)):
    """Photos with GPS of which one fix is bad, and a file of control points with one mistake."""
    fixes = np.random.default_rng(0).normal(truth.eyes, 0.5)
    fixes[4] += [30, 20, 0]
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [0, 0]]) * 0.8 * truth.eyes.max(0)[:2]
    marks, focal = np.column_stack([corners, ground_height(*corners.T)]), 26 / 34.6 * size[0]
    rows = []
    for k, (rotation, eye, fix) in enumerate(
        zip(truth.rotations, truth.eyes, on_earth(fixes), strict=True)
    ):
        save_tagged(folder / f"photos/{k}.jpg", aerial_photo(rotation, eye, size, focal), fix, 26)
        for label, (mark, (x, y, z)) in enumerate(
            zip(marks, (marks - eye) @ rotation.T, strict=True)
        ):
            pixel = focal * np.array([x, y]) / z + np.divide(size, 2) - 0.5
            if (pixel > 0).all() and (pixel < size).all():
                rows.append([*(SITE + mark), *pixel, f"{k}.jpg", f"P{label}"])
    rows[0][3] = (rows[0][3] + size[0] / 2) % size[0]
    lines = ["EPSG:32756", *(" ".join(map(str, row)) for row in rows)]
    (folder / "gcp_list.txt").write_text("\n".join(lines))


@pytest.mark.slow
def test_a_flight_becomes_a_model_on_the_map(tmp_path, capsys):
    require("pycolmap")
    save_flight(tmp_path, truth := grid(3, 4))
    photos, out, gcp = tmp_path / "photos", tmp_path / "out", tmp_path / "gcp_list.txt"

    def worst_camera():
        capture = load_capture(out)
        eyes = {view.name: view.camera.camtoworld[:3, 3].numpy() for view in capture.views}
        found = np.array([eyes[f"{k}.jpg"] for k in range(12)], np.float64) + capture.origin
        return abs(found - SITE - truth.eyes).max()

    assert splatwise("poses", photos, "-o", out) == 0
    assert "the GPS of 4.jpg is far off" in capsys.readouterr().err
    assert worst_camera() < 0.8

    assert splatwise("poses", photos, "-o", out, "--gcp", gcp) == 1
    assert "gcp differs" in capsys.readouterr().err
    assert splatwise("train", photos, "-o", out, "--gcp", gcp, "--overwrite", "--steps", 3) == 0
    assert "line 2 of the control points is left out" in capsys.readouterr().err
    assert worst_camera() < 0.4
    assert json.loads((out / "poses_report.json").read_text())["control"]["vertical_rms_m"] < 0.05
    model = load(out / "splats.ply")
    assert (model.staging.crs, model.staging.up) == ("EPSG:32756", (0, 0, 1))
    assert abs(model.means.median(0).values.numpy() + model.origin - SITE)[2] < 0.03 * HEIGHT
    assert splatwise("train", photos, "-o", out, "--resume") == 0
    assert splatwise("train", out, "-o", tmp_path / "other", "--crs", "EPSG:7856") == 1

    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(threads + 1)
        assert splatwise("poses", photos, "-o", tmp_path / "again", "--gcp", gcp) == 0
    finally:
        torch.set_num_threads(threads)
    assert contents(tmp_path / "again/sparse") == contents(out / "sparse")
