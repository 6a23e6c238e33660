"""Every command that writes, against a hang-up, a closed pipe, a second run and a failed overwrite.

Faults strike as a file is flushed to the disk, which all of them do.
"""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from splatwise.captures.colmap import write_model
from splatwise.cli import demo
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.output import locked, locked_file
from splatwise.formats import save
from splatwise.priors import network
from splatwise.priors.subject import files as subject
from splatwise.sfm import folder as sfm
from splatwise.training.run import folder as run_folder
from tests.captures.builders import save_photo, small_model
from tests.cli.running import contents, during_step, log_of, splatwise
from tests.support import require
from tests.viewer.models import globe

# Each command, and the flags that make a second result differ from the first.
COMMANDS = {
    "train": ("train CAPTURE -o OUT --steps 2 --eval", "--seed 1"),
    "train on photos": ("train PHOTOS -o OUT --steps 2", "--lens fisheye"),
    "demo": ("demo -o OUT --steps 1", "--steps 2"),
    "poses": ("poses PHOTOS -o OUT", "--lens fisheye"),
    "eval": ("eval MODEL CAPTURE -o OUT", "--background 1 1 1"),
    "render": ("render MODEL -o OUT --frames 3 --width 8", "--frames 2 --width 10"),
    "render a video": ("render MODEL -o OUT.mp4 --frames 3 --width 8", "--width 10"),
    "depth": ("depth CAPTURE -o OUT --backend cpu --model a", "--model ab"),
    "masks": ("masks CAPTURE -o OUT --model a", "--model ab"),
    "train on the subject": ("train CAPTURE -o OUT --steps 2 --isolate", "--seed 1"),
    "fit-image": ("fit-image PHOTO -o OUT --steps 1", "--seed 1"),
    "convert": ("convert MODEL OUT.ply", "--scale 2"),
}


@pytest.fixture(autouse=True)
def _quick_parts(monkeypatch, request):
    """Stand-ins for the solver, which poses all but `blank` photos, the networks and the plot."""

    def solve(work, job, *_):
        names = [name for names in job["cameras"] for name in names if "blank" not in name]
        write_model(work / "sparse/0", small_model(names))

    def load(name, backend):
        return SimpleNamespace(map_of=lambda view: np.full((2, 2), len(name), np.float32))

    def find_masks(views, points, deliver, model, hint):
        for view in views:
            deliver(view, np.ones((3 * len(model), 4 * len(model)), bool))

    monkeypatch.setattr(sfm, "solve_in_child", solve)
    monkeypatch.setattr(subject, "find_masks", find_masks)
    monkeypatch.setattr(network, "Network", load)
    monkeypatch.setattr(run_folder, "write_plot", lambda path, *_: path.touch())
    monkeypatch.setattr(extras, "find_spec", lambda module: True)
    for name, small in {"_VIEWS": 4, "_SIZE": (16, 12), "_FRAMES": 2}.items():
        monkeypatch.setattr(demo, name, small)


@pytest.fixture(scope="module")
def inputs(capture, tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    for index in range(4):
        save_photo(root / f"photos/{index}.png", color=(index, 0, 0))
    save(root / "model.ply", globe(30))
    names = {"PHOTOS": "photos", "PHOTO": "photos/0.png", "MODEL": "model.ply"}
    return {"CAPTURE": capture} | {word: root / name for word, name in names.items()}


@pytest.fixture(params=COMMANDS)
def command(request, inputs, tmp_path):
    """`first` and `again` run it, and `lock` is its output's."""
    words, other = (line.split() for line in COMMANDS[request.param])
    name = next(word for word in words if word.startswith("OUT"))
    if name.endswith(".mp4"):
        require("av")
    words = [(inputs | {name: tmp_path / name}).get(word, word) for word in words]
    return SimpleNamespace(
        words=words,
        first=lambda: splatwise(*words),
        again=lambda: splatwise(*words, *other, "--overwrite"),
        lock=lambda: (locked if name == "OUT" else locked_file)(tmp_path / name),
    )


@contextmanager
def at_flushes(action):
    """Call `action` with the number of each flush. Yields the counter."""
    fsync, calls, one_thread = os.fsync, itertools.count(), threading.Lock()

    def disturbed(descriptor):
        with one_thread:
            action(next(calls))
        fsync(descriptor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", disturbed)
        yield calls


def fill_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def results(folder):
    """All but the files of a run that may yet be resumed."""
    return {p: x for p, x in contents(folder).items() if ".splatwise-unfinished" not in p.parts}


def test_a_failed_or_hung_up_overwrite_leaves_the_earlier_result(command, tmp_path):
    with at_flushes(lambda _: None) as calls:
        assert command.first() == 0
    before, middle = contents(tmp_path), next(calls) // 2

    for moment in {0, middle}:
        with at_flushes(lambda number, moment=moment: number == moment and fill_disk()):
            assert command.again() == 1
        assert results(tmp_path) == before
    with at_flushes(lambda number: number or os.kill(os.getpid(), signal.SIGHUP)):
        assert command.again() == 128 + signal.SIGHUP
    assert results(tmp_path) == before

    assert command.again() == 0
    assert results(tmp_path) != before
    assert not list(tmp_path.rglob(".*"))


def test_a_second_run_is_refused(command, tmp_path, capsys):
    with command.lock():
        assert command.again() == 1
    assert "in use by another run" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

    def intrude(_):
        with pytest.raises(InputError, match="in use"), command.lock():
            pass

    with at_flushes(intrude) as calls:
        assert command.first() == 0
    assert next(calls) > 0


@pytest.mark.parametrize("kind", [os.pipe, pytest.param(os.openpty, marks=pytest.mark.slow)])
def test_it_goes_on_without_a_reader(command, tmp_path, monkeypatch, kind):
    reader, writer = kind()
    with open(writer, "w", buffering=1) as err, open(os.dup(writer), "w") as out:  # noqa: PTH123
        os.close(reader)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out)
            patch.setattr(sys, "stderr", err)
            assert command.first() == 0
    assert contents(tmp_path)


@pytest.mark.slow
def test_a_process_whose_pipe_has_closed_ends_well(capture, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "splatwise", "train", capture, "-o", tmp_path, "--steps", "3"]
    assert subprocess.run(words, stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    assert (tmp_path / "splats.ply").exists()


def test_under_nohup_a_hang_up_is_ignored(capture, tmp_path, monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    during_step(monkeypatch, 1, lambda: signal.raise_signal(signal.SIGHUP))
    assert splatwise("train", capture, "-o", tmp_path, "--steps", 3) == 0


@pytest.fixture
def run(inputs, tmp_path):
    assert splatwise("train", inputs["PHOTOS"], "-o", tmp_path / "run", "--steps", 2) == 0
    return tmp_path / "run"


@pytest.mark.parametrize("name", ["train", "poses"])
def test_photos_that_do_not_pose_replace_nothing(run, tmp_path, capsys, name):
    for stem in ("a", "blank1", "blank2", "blank3"):
        save_photo(tmp_path / f"bad/{stem}.png")
    before = contents(run)
    assert splatwise(name, tmp_path / "bad", "-o", run, "--overwrite") == 1
    assert "only 1 of the 4" in capsys.readouterr().err
    assert contents(run) == before


def test_an_overwrite_that_is_stopped_after_posing_resumes(run, tmp_path, monkeypatch):
    for stem in "abc":
        save_photo(tmp_path / f"other/{stem}.png")
    train, before = ["train", tmp_path / "other", "-o"], contents(run)
    assert splatwise(*train, tmp_path / "unbroken", "--steps", 4) == 0
    during_step(monkeypatch, 1, lambda: signal.raise_signal(signal.SIGHUP))
    assert splatwise(*train, run, "--steps", 4, "--overwrite") == 128 + signal.SIGHUP
    assert results(run) == before

    monkeypatch.setattr(sfm, "solve_in_child", None)
    assert splatwise(*train, run, "--resume") == 0
    after, unbroken = contents(run), contents(tmp_path / "unbroken")
    assert after.keys() == unbroken.keys()
    assert {path.name for path in after if after[path] != unbroken[path]} <= {
        "checkpoint.npz",
        "log.jsonl",
    }
    assert log_of(run) == log_of(tmp_path / "unbroken")


def test_the_poses_of_a_run_that_was_given_up_are_not_swapped_in(run, capture, monkeypatch):
    before = contents(run / "images")
    during_step(monkeypatch, 0, lambda: signal.raise_signal(signal.SIGHUP))
    assert splatwise("train", capture / "images", "-o", run, "--overwrite") == 128 + signal.SIGHUP
    assert splatwise("train", capture, "-o", run, "--steps", 1, "--overwrite") == 0
    assert contents(run / "images") == before


def test_a_model_that_cannot_be_written_costs_no_step(capture, tmp_path, monkeypatch):
    train = ["train", capture, "--steps", 3, "-o"]
    assert splatwise(*train, tmp_path / "unbroken") == 0
    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "write_ply", fill_disk)
        assert splatwise(*train, tmp_path / "run") == 1
    during_step(monkeypatch, 0, lambda: pytest.fail("a step was taken again"))
    assert splatwise(*train, tmp_path / "run", "--resume") == 0
    assert (tmp_path / "run/splats.ply").read_bytes() == (
        tmp_path / "unbroken/splats.ply"
    ).read_bytes()


def test_with_no_room_for_a_checkpoint_the_model_goes_elsewhere(
    capture, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    # The first checkpoint and the settings fit; the model and the last checkpoint do not.
    with at_flushes(lambda number: number in (2, 3) and fill_disk()):
        assert splatwise("train", capture, "-o", tmp_path / "run", "--steps", 2) == 1
    (kept,) = tmp_path.glob("*/splats.ply")
    assert f"kept in {kept}" in capsys.readouterr().err
    assert splatwise("train", capture, "-o", tmp_path / "run", "--resume") == 0
    assert kept.read_bytes() == (tmp_path / "run/splats.ply").read_bytes()


@pytest.mark.parametrize("name", ["train", "eval", "render", "depth", "masks"])
def test_an_output_among_a_captures_photos_is_refused(inputs, tmp_path, capsys, name):
    copy = shutil.copytree(inputs["CAPTURE"], tmp_path / "capture")
    paths = inputs | {"CAPTURE": copy, "OUT": copy / "images/out"}
    assert splatwise(*(paths.get(word, word) for word in COMMANDS[name][0].split())) == 1
    assert "among the photos" in capsys.readouterr().err
    assert not paths["OUT"].exists()


def test_a_missing_path_is_reported_without_torch(tmp_path):
    lines = [
        *(f"{name} missing -o out" for name in ("train", "poses", "depth", "render", "fit-image")),
        *("eval missing . -o out", "eval . missing -o out", "render . --capture missing"),
        *("train . -o out --masks missing", "train . -o out --config missing"),
        *("train missing -o . --resume", "train . -o missing --resume"),
        *("convert missing out.ply", "info missing", "view missing", "masks missing"),
    ]
    script = (
        "import sys; from splatwise.cli import main\n"
        "for line in sys.argv[1:]:\n"
        "    assert main(line.split()) == 1 and 'torch' not in sys.modules, line"
    )
    command = [sys.executable, "-c", script, *lines]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert ["missing" in line for line in result.stderr.splitlines()][:-1] == [True] * 15
    assert not list(tmp_path.iterdir())
