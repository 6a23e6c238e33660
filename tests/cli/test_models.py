from dataclasses import replace

import pytest
from PIL import Image
from torch.testing import assert_close

from splatwise import load, save
from tests.cli.running import contents, splatwise
from tests.formats.models import STAGING, SURVEY, discs, labelled, scene
from tests.support import shared


@pytest.fixture
def model(tmp_path):
    save(tmp_path / "run/splats.ply", replace(scene(), staging=STAGING))
    return tmp_path / "run/splats.ply"


def facts(capsys):
    lines = capsys.readouterr().out.splitlines()
    return {name: value.strip() for name, value in (line.split("  ", 1) for line in lines)}


def test_convert_says_what_it_dropped_and_wrote(tmp_path, model, capsys):
    target = tmp_path / "web/model.sog"
    edits = "--box -1 -1 -1 0 1 1 --min-opacity 0.5 --drop-strays --sh-degree 1 --upright"
    assert splatwise("convert", model.parent, target, *edits.split()) == 0
    inside = scene().means[:, 0] <= 0
    kept = inside & (scene().opacity_logits > 0)
    assert capsys.readouterr().out.splitlines() == [
        "Read 400 Gaussians of SH degree 3",
        f"Dropped {400 - inside.sum()} outside the box",
        f"Dropped {inside.sum() - kept.sum()} faint",
        "Dropped 0 stray",
        "Dropped the SH above degree 1",
        f"Kept {kept.sum()}",
        f"Wrote {target}: {target.stat().st_size / 1000:.1f} kB",
    ]
    got = load(target)
    assert (len(got), got.sh_degree) == (kept.sum(), 1)
    assert got.staging.up == pytest.approx((0, -1, 0))


def test_convert_carries_attributes_and_info_lists_them(tmp_path, capsys):
    save(tmp_path / "a.ply", before := labelled(scene()))
    edits = "--box -1 -1 -1 0 1 1 --sphere 0 0 0 1.2 --min-opacity 0.5 --drop-strays --sh-degree 1"
    edits += " --rotate 0 30 0 --scale 2 --move 1 0 0"
    assert splatwise("convert", tmp_path / "a.ply", tmp_path / "b.npz", *edits.split()) == 0
    after = load(tmp_path / "b.npz")
    kept = before[after.attributes["label"]]
    assert 0 < len(after) < len(before) / 3
    assert_close((after.sh0, after.attributes), (kept.sh0, kept.attributes), rtol=0, atol=0)
    capsys.readouterr()
    assert splatwise("info", tmp_path / "b.npz") == 0
    assert facts(capsys)["Attributes"] == "features (3 float16), label (int64), sky (bool)"


def test_convert_in_place_needs_the_flag(tmp_path, model, capsys):
    before = contents(tmp_path)
    edits = "--rotate 0 0 -90 --scale 2 --move -1 0 0"
    assert splatwise("convert", model, model, *edits.split()) == 1
    assert "exists" in capsys.readouterr().err
    assert contents(tmp_path) == before
    assert splatwise("convert", model, model, *edits.split(), "--overwrite") == 0
    assert_close(load(model).means[:, 0], 2 * scene().means[:, 1] - 1)


def test_what_a_format_loses_is_a_warning(tmp_path, model, capsys):
    assert splatwise("convert", model, tmp_path / "a.splat") == 0
    assert "warning: " in (said := capsys.readouterr().err)
    assert "SH up to degree 0" in said


@pytest.mark.parametrize(
    "name", ["bad.ply", "bad.spz", "bad.sog", "bad.glb", "bad.splat", "bad.npz"]
)
def test_a_bad_file_is_one_line(tmp_path, name, capsys):
    (tmp_path / name).write_bytes(b"<html>Not found</html>".ljust(64))
    for command in (["info"], ["convert"]):
        target = [tmp_path / "out.ply"] * (command == ["convert"])
        assert splatwise(*command, tmp_path / name, *target) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith(f"error: {tmp_path / name}: ")
    assert len(contents(tmp_path)) == 1


def test_info_on_a_model(model, capsys):
    assert splatwise("info", model.parent) == 0
    told = facts(capsys)
    assert (told["Gaussians"], told["SH degree"]) == ("400, antialiased", "3")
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
