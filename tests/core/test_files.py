import errno
import os
from pathlib import Path

import pytest

from splatwise.core.files import atomic_write, sweep, write_together


def test_the_old_file_stays_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_no_draft(tmp_path, failure):
    path = tmp_path / "model"
    path.write_bytes(b"old")

    def write_half():
        with atomic_write(path) as file:
            file.write(b"ne")
            raise failure

    with pytest.raises(failure):
        write_half()
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_folders_are_made_and_permissions_are_ordinary(tmp_path):
    (tmp_path / "plain").touch()
    with atomic_write(tmp_path / "a/b/model") as file:
        file.write(b"x")
    assert (tmp_path / "a/b/model").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    with atomic_write(path) as file:
        file.write(b"x")
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_together({pipe: b"model"})
        assert reader.read() == b"model"
    assert pipe.is_fifo()


def test_the_next_write_removes_dead_drafts_and_nothing_else(tmp_path):
    for name, data in [("cut", b"half"), ("empty", b""), ("just opened", b"")]:
        (tmp_path / f".splatwise-{name}.tmp").write_bytes(data)
    os.utime(tmp_path / ".splatwise-empty.tmp", (0, 0))
    (tmp_path / "mine.tmp").write_bytes(b"notes")
    with atomic_write(tmp_path / "model") as file:
        file.write(b"alive")
        file.flush()
        sweep(tmp_path)  # as another process would
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"model", "mine.tmp", ".splatwise-just opened.tmp"}


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("failing", range(3))
def test_an_index_is_never_beside_anothers_parts(tmp_path, monkeypatch, call, failing):
    paths = [tmp_path / name for name in ("index", "first", "second")]
    write_together(dict.fromkeys(paths, b"old"))
    owner, calls = {"fsync": os, "replace": Path}[call], iter(range(9))
    usual = getattr(owner, call)

    def flaky(*arguments):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return usual(*arguments)

    monkeypatch.setattr(owner, call, flaky)
    with pytest.raises(OSError, match=r"No space .*/(index|first|second)'"):
        write_together(dict.fromkeys(paths, b"new"))
    if call == "fsync":
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"] * 3
    else:
        assert set(tmp_path.iterdir()) == set(paths[1:])
