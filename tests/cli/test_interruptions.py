"""However a run is stopped, its checkpoint is whole and resuming gives an unbroken run's files."""

import errno
import itertools
import os
import re
import resource
import shutil
import signal
import subprocess
import sys

import pytest

from splatwise.training.checkpoint import read_header
from tests.cli.running import assert_same_run, contents, during_step, splatwise
from tests.training.captures import save_tiny_capture

FLAGS = ["--steps", 40, "--checkpoint-every", 10, "--eval", "--eval-steps", 10, 24, 40]

# The command, in which one rank signals itself during a step or as it completes a checkpoint.
SIGNALLED = """
import os, sys
from splatwise.cli import main
from splatwise.training.state import TrainState

number, when, rank, *arguments = sys.argv[1:]
step, fsync = TrainState.step, os.fsync

def strike(*_):
    if os.environ.get("RANK", "0") == rank:
        os.kill(os.getpid(), int(number))

def signalled_step(self, index, photos):
    if index == 24:
        if when == "step":
            strike()
        else:
            os.fsync = strike
    return step(self, index, photos)

TrainState.step = signalled_step
sys.exit(main(arguments))
"""


@pytest.fixture(scope="module")
def unbroken(capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert splatwise("train", capture, "-o", folder, *FLAGS) == 0
    return folder


def assert_resumes(capture, folder, unbroken, step):
    assert read_header(folder / "checkpoint.npz").step == step
    assert not (folder / "splats.ply").exists()
    assert splatwise("train", capture, "-o", folder, "--resume") == 0
    assert_same_run(folder, unbroken)


@pytest.mark.parametrize("step", [0, 23, 39])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves(capture, unbroken, tmp_path, monkeypatch, capsys, number, step):
    during_step(monkeypatch, step, lambda: [signal.raise_signal(number) for _ in range(2)])
    assert splatwise("train", capture, "-o", tmp_path, *FLAGS) == 128 + number
    assert "--resume" in capsys.readouterr().err.splitlines()[-1]
    assert_resumes(capture, tmp_path, unbroken, step + 1)


@pytest.mark.parametrize("when", [pytest.param("step", marks=pytest.mark.slow), "saving"])
def test_sigkill(capture, unbroken, tmp_path, when):
    arguments = [int(signal.SIGKILL), when, 0, "train", capture, "-o", tmp_path, *FLAGS]
    result = subprocess.run([sys.executable, "-c", SIGNALLED, *map(str, arguments)])
    assert result.returncode == -signal.SIGKILL
    assert any(tmp_path.glob(".*.tmp")) == (when == "saving")
    assert_resumes(capture, tmp_path, unbroken, 20)


@pytest.mark.parametrize(("step", "saved"), [(3, 0), (24, 20)])
@pytest.mark.parametrize("room", [40, 20_000], ids=["in the log", "in a checkpoint"])
def test_a_full_disk(capture, unbroken, tmp_path, monkeypatch, capsys, step, saved, room):
    # A limit on the size of files makes the system cut writes short and fail, as a full disk does.
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        size = (tmp_path / "log.jsonl").stat().st_size + room
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))

    during_step(monkeypatch, step, fill)
    try:
        status = splatwise("train", capture, "-o", tmp_path, *FLAGS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert status == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert (
        f"{'log.jsonl' if room == 40 else 'checkpoint.npz'}: {os.strerror(errno.EFBIG)}" in message
    )
    assert "--resume" in message
    assert not any(tmp_path.glob(".*.tmp"))
    assert_resumes(capture, tmp_path, unbroken, saved)


@pytest.mark.parametrize("lost", range(5))
def test_a_disk_that_fills_with_the_results(capture, unbroken, tmp_path, monkeypatch, capsys, lost):
    # The model, two pictures, the scores and the plot follow the last checkpoint.
    fsync, calls = os.fsync, itertools.count(-1)  # and the settings come before them

    def full(descriptor):
        if next(calls) == lost:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    for name in ("checkpoint.npz", "log.jsonl"):
        shutil.copy(unbroken / name, tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    assert splatwise("train", capture, "-o", tmp_path, "--resume") == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert re.match(rf"error: {re.escape(str(tmp_path))}.*: No space.*--resume", message)
    assert len(contents(tmp_path)) == 3 + bool(lost)
    assert read_header(tmp_path / "checkpoint.npz").step == 40
    assert splatwise("train", capture, "-o", tmp_path, "--resume") == 0
    assert_same_run(tmp_path, unbroken)


def test_a_refused_resume_changes_nothing(capture, unbroken, tmp_path, capsys):
    before, other = contents(unbroken), save_tiny_capture(tmp_path / "other")
    next((other / "images").iterdir()).unlink()
    for source, flags, cause in [
        (capture, ["--steps", 41], "steps was 40, not 41"),
        (capture, ["--no-eval"], "eval was True, not False"),
        (capture, ["--overwrite"], "pass one"),
        (other, [], "another capture"),
    ]:
        assert splatwise("train", source, "-o", unbroken, "--resume", *flags) == 1
        assert cause in capsys.readouterr().err
    assert contents(unbroken) == before


@pytest.mark.slow
def test_two_ranks_stop_together_and_one_of_them_reports(capture, tmp_path):
    script = tmp_path / "signalled.py"
    script.write_text(SIGNALLED)

    def torchrun(number, folder, *flags):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command = [*launcher, *meeting, script, number, "step", 1, "train", capture, "-o", folder]
        arguments = [str(word) for word in (*command, *flags)]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=300)

    whole = torchrun(0, tmp_path / "whole", *FLAGS)
    assert whole.returncode == 0, whole.stderr
    assert whole.stdout.count("Wrote") == whole.stderr.count("Training 40/40") == 1

    assert torchrun(int(signal.SIGTERM), tmp_path / "broken", *FLAGS).returncode != 0
    assert read_header(tmp_path / "broken" / "checkpoint.npz").step == 25
    assert torchrun(0, tmp_path / "broken", "--resume").returncode == 0
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
