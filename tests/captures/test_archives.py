import os
import signal
import stat
import subprocess
import sys
from random import Random
from types import SimpleNamespace
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pytest
import torch

from splatwise import InputError, load_capture
from splatwise.captures.archives import unpacked
from splatwise.captures.kinds import Kind, identify
from tests.captures.builders import save_capture, small_model
from tests.cli.running import contents, splatwise
from tests.fuzzing import WARNINGS, fuzz, mangled


def zipped(path, files):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


@pytest.fixture
def files(tmp_path):
    root = save_capture(tmp_path / "scan", small_model(["a.png", "b.png", "é.png"]))
    return {str(name): data for name, data in contents(root).items()}


@pytest.mark.parametrize("top", ["", "./", "scan/", "data/my scan/", "scan\\"])
def test_a_zip_is_the_capture_that_it_holds(tmp_path, files, top):
    slash = "\\" if "\\" in top else "/"
    members = {top + name.replace("/", slash): data for name, data in files.items()}
    litter = ["__MACOSX/scan/._a.png", ".DS_Store", "README.txt", f"{top}images/._a.png"]
    capture = load_capture(zipped(tmp_path / "a.ZIP", members | dict.fromkeys(litter, b"")))
    plain = load_capture(tmp_path / "scan")
    assert torch.equal(capture.points, plain.points)
    for view, twin in zip(capture.views, plain.views, strict=True):
        assert view.name == twin.name
        assert torch.equal(view.photo(), twin.photo())


def test_names_are_utf8_even_if_not_marked_so(tmp_path):
    path = zipped(tmp_path / "a.zip", {"XX.jpg": b""})
    path.write_bytes(path.read_bytes().replace(b"XX", "é".encode()))
    assert [file.name for file in unpacked(path).iterdir()] == ["é.jpg"]


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        ("top/a.jpg", Kind.PHOTOS),
        ("walk.mp4", Kind.VIDEOS),
        ("top/transforms.json top/images/a.jpg", Kind.TRANSFORMS),
        ("images.txt images/a.jpg", Kind.COLMAP),
    ],
)
def test_any_kind_may_be_zipped(tmp_path, names, kind):
    assert identify(zipped(tmp_path / "a.zip", dict.fromkeys(names.split(), b"")))[0] is kind


def test_the_commands_take_a_zip(tmp_path, files, capsys):
    path, run = zipped(tmp_path / "a.zip", files), tmp_path / "run"
    assert splatwise("train", path, "-o", run, "--steps", 2) == 0
    assert splatwise("train", zipped(tmp_path / "b.zip", files), "-o", run, "--resume") == 0
    assert splatwise("eval", run, path, "-o", tmp_path / "scores") == 0
    assert splatwise("render", run, "--capture", path, "--frames", 2, "-o", tmp_path / "film") == 0
    capsys.readouterr()
    assert splatwise("info", path) == 0
    assert f"{path}\n" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["../a.jpg", "a/../../a.jpg", "..\\a.jpg", "{}/a.jpg", "C:a.jpg"])
def test_no_name_leads_outside(tmp_path, name):
    with pytest.raises(InputError, match=r"a\.zip: the name .* would lead outside"):
        unpacked(zipped(tmp_path / "a.zip", {name.format(tmp_path): b""}))


def test_links_are_not_made(tmp_path):
    link = ZipInfo("images")
    link.external_attr = stat.S_IFLNK << 16
    with pytest.warns(UserWarning, match="1 symbolic links"):
        folder = unpacked(zipped(tmp_path / "a.zip", {link: str(tmp_path), "images/a.jpg": b""}))
    assert (folder / "images/a.jpg").is_file()
    assert not (tmp_path / "a.jpg").exists()


def test_too_much_is_not_unpacked(tmp_path, monkeypatch):
    path = zipped(tmp_path / "a.zip", {"a.jpg": bytes(1 << 20)})
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="no room for; set TMPDIR"):
        unpacked(path)
    monkeypatch.setattr("splatwise.core.unpacking._ALWAYS_ALLOWED", 0)
    with pytest.raises(InputError, match="the limit is 256 times its size"):
        unpacked(path)


@WARNINGS
def test_a_damaged_zip_is_read_or_refused(tmp_path, files):
    path = zipped(tmp_path / "a.zip", files)
    assert fuzz([path], mangled, Random(0), lambda: identify(path), tmp_path) < 1


@pytest.mark.slow
def test_nothing_stays_behind_even_after_a_kill(tmp_path):
    path = zipped(tmp_path / "a.zip", {"a.jpg": b""})
    (temporary := tmp_path / "temporary").mkdir()
    script = "import os, pathlib, sys; from splatwise.captures.archives import unpacked\n"
    script += "unpacked(pathlib.Path(sys.argv[1]))\n"
    for ending, left in [(f"os.kill(os.getpid(), {signal.SIGKILL:d})", 1), ("", 0)]:
        command = [sys.executable, "-c", script + ending, path]
        subprocess.run(command, env=os.environ | {"TMPDIR": str(temporary)}, check=not left)
        assert len(list(temporary.glob("splatwise*"))) == left
