"""Locks and swaps, when a process is killed."""

import subprocess
import sys

import pytest

from splatwise.core.errors import InputError
from splatwise.core.output import locked, replacing
from tests.cli.running import contents

EARLIER = {"a.txt": "1", "b.txt": "1", "images/x": "1", "mine": "0"}
LATER = {"a.txt": "2", "c.txt": "2", "images/y": "2"}

# Replaces EARLIER by LATER, but dies at the renaming or removal with the given number.
KILLED = f"""
import itertools, os, sys
from pathlib import Path
from splatwise.core.output import replacing

calls = itertools.count()

def audit(event, _):
    if event in ("os.rename", "os.remove", "os.rmdir") and next(calls) == int(sys.argv[2]):
        os._exit(9)

with replacing(Path(sys.argv[1]), ["*.txt", "images/"], overwrite=True) as draft:
    (draft / "images").mkdir()
    for name, text in {LATER}.items():
        (draft / name).write_text(text)
    sys.addaudithook(audit)
"""


def texts(folder):
    return {path.as_posix(): data.decode() for path, data in contents(folder).items()}


def test_a_kill_during_a_swap_leaves_no_lock_and_one_whole_result(tmp_path):
    outcomes, status = [], 9
    while status:
        folder = tmp_path / str(len(outcomes))
        (folder / "images").mkdir(parents=True)
        for name, text in EARLIER.items():
            (folder / name).write_text(text)
        status = subprocess.run([sys.executable, "-c", KILLED, folder, folder.name]).returncode
        assert status in (0, 9)
        with locked(folder):
            pass
        assert not list(folder.glob(".*"))
        outcomes.append([EARLIER, LATER | {"mine": "0"}].index(texts(folder)))
    assert outcomes == sorted(outcomes)
    assert outcomes.count(0) == 4  # three make room, and the fourth decides


def test_a_folder_with_a_results_name_is_never_removed(tmp_path):
    (tmp_path / "a.txt").mkdir()
    (tmp_path / "a.txt/mine").write_text("0")
    with (
        pytest.raises(InputError, match="is a folder"),
        replacing(tmp_path, ["*.txt"], overwrite=True) as draft,
    ):
        (draft / "a.txt").write_text("2")
    (tmp_path / "a.txt").rename(tmp_path / "moved")
    with locked(tmp_path):
        pass
    assert texts(tmp_path) == {"a.txt": "2", "moved/mine": "0"}


def test_only_a_captures_images_are_no_place_for_results(tmp_path):
    with locked(tmp_path / "images/out"):
        pass
    (tmp_path / "sparse").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "images")
    for name in ("images", "images_4/a/b", "link/out"):
        with pytest.raises(InputError, match="among the photos"), locked(tmp_path / name):
            pass
    with locked(tmp_path / "images/../out"):
        pass
