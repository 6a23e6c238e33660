"""`splatwise convert`."""

import errno
import signal
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import pytest
from torch.testing import assert_close

from splatwise import load, save
from splatwise.core.output import locked_file
from tests.cli.running import contents, splatwise
from tests.formats.models import STAGING, discs, labelled, scene


@pytest.fixture
def model(tmp_path):
    save(tmp_path / "run/splats.ply", replace(scene(), staging=STAGING))
    return tmp_path / "run/splats.ply"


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


def test_convert_carries_attributes_through_every_edit(tmp_path):
    save(tmp_path / "a.ply", before := labelled(scene()))
    edits = "--box -1 -1 -1 0 1 1 --sphere 0 0 0 1.2 --min-opacity 0.5 --drop-strays --sh-degree 1"
    edits += " --rotate 0 30 0 --scale 2 --move 1 0 0"
    assert splatwise("convert", tmp_path / "a.ply", tmp_path / "b.npz", *edits.split()) == 0
    after = load(tmp_path / "b.npz")
    kept = before[after.attributes["label"]]
    assert 0 < len(after) < len(before) / 3
    assert_close((after.sh0, after.attributes), (kept.sh0, kept.attributes), rtol=0, atol=0)


def test_convert_in_place_needs_the_flag(tmp_path, model, capsys):
    before = contents(tmp_path)
    edits = "--rotate 0 0 -90 --scale 2 --move -1 0 0"
    assert splatwise("convert", model, model, *edits.split()) == 1
    assert "exists" in capsys.readouterr().err
    assert contents(tmp_path) == before
    assert splatwise("convert", model, model, *edits.split(), "--overwrite") == 0
    assert_close(load(model).means[:, 0], 2 * scene().means[:, 1] - 1)


@pytest.mark.parametrize("name", ["a.ply", "a.spz", "web/meta.json"])
@pytest.mark.parametrize("fault", ["bad input", "nothing left", "full disk", "hang-up", "busy"])
def test_a_failed_convert_leaves_the_earlier_file_whole(tmp_path, model, monkeypatch, name, fault):
    save(target := tmp_path / name, scene(9))
    flags = ["--min-opacity", 1] * (fault == "nothing left")
    if fault == "bad input":
        model.write_bytes(model.read_bytes()[:-9])
    elif fault == "full disk":
        monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    elif fault == "hang-up":
        monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGHUP))
    before = contents(tmp_path)
    usual = signal.signal(signal.SIGHUP, lambda *_: None)  # or a failure would end pytest
    try:
        with locked_file(target) if fault == "busy" else nullcontext():
            assert splatwise("convert", model, target, "--overwrite", *flags) != 0
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert contents(tmp_path) == before


def test_convert_tells_what_other_tools_will_need(tmp_path, capsys):
    save(flat := tmp_path / "discs.npz", discs(scene()))
    for target, hint in (("a.ply", "--format ply_3dgs"), ("a.spz", "--rotate 180 0 0")):
        assert splatwise("convert", flat, tmp_path / target) == 0
        assert hint in capsys.readouterr().out
    assert splatwise("convert", flat, tmp_path / "b.ply", "--format", "ply_3dgs") == 0
    assert "--" not in capsys.readouterr().out
    assert b" scale_2\n" in (tmp_path / "b.ply").read_bytes()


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
