"""`splatwise info`."""

from dataclasses import replace

import pytest
from PIL import Image

from splatwise import save
from tests.cli.running import splatwise
from tests.formats.models import STAGING, SURVEY, discs, labelled, scene
from tests.support import shared


def facts(capsys):
    lines = capsys.readouterr().out.splitlines()
    return {name: value.strip() for name, value in (line.split("  ", 1) for line in lines)}


def test_info_on_a_model(tmp_path, capsys):
    save(tmp_path / "splats.ply", replace(labelled(scene()), staging=STAGING))
    assert splatwise("info", tmp_path) == 0
    told = facts(capsys)
    assert (told["Gaussians"], told["SH degree"]) == ("400, antialiased", "3")
    assert told["Attributes"] == "features (3 float16), label (int64), sky (bool)"
    assert told["Up"] == "0.000 0.600 0.800"
    assert told["Opening view"] == "from 1.000 2.000 3.000 to 0.125 0.000 0.000, 46 degrees"


def test_info_on_a_survey_of_discs(tmp_path, capsys):
    save(tmp_path / "a.npz", replace(discs(scene()), origin=SURVEY))
    assert splatwise("info", tmp_path / "a.npz") == 0
    told = facts(capsys)
    assert (told["Gaussians"], told["Up"]) == ("400 discs (2DGS)", "not recorded")
    assert tuple(map(float, told["Origin"].split())) == SURVEY
    low = [float(number) for number in told["Bounds"].split()[:3]]
    assert low == pytest.approx(scene().means.amin(dim=0).double().numpy() + SURVEY, abs=1e-3)


def test_info_on_an_empty_model(tmp_path, capsys):
    save(tmp_path / "a.ply", scene(0))
    assert splatwise("info", tmp_path / "a.ply") == 0
    assert facts(capsys)["Gaussians"] == "0"


def test_info_on_a_capture(capsys):
    assert splatwise("info", shared("data/captures/fox_raw")) == 0
    told = facts(capsys)
    assert told["Photos"].startswith("50")
    assert (told["Sizes"], told["Lenses"]) == ("450x800 (50)", "OPENCV (50)")


def test_info_on_bare_photos(tmp_path, capsys):
    for index in range(3):
        Image.new("RGB", (8, 6 + index // 2)).save(tmp_path / f"{index}.jpg")
    assert splatwise("info", tmp_path) == 0
    told = facts(capsys)
    assert (told["Kind"], told["Sizes"]) == ("folder of photos", "8x6 (2), 8x7 (1)")
    assert told["Poses"].startswith("none")


def test_info_on_something_else_names_the_kinds_of_both(tmp_path, capsys):
    (tmp_path / "a.obj").touch()
    assert splatwise("info", tmp_path / "a.obj") == 1
    assert "a video, nor a splat file" in capsys.readouterr().err
