"""`splatwise view` and `train --view`, with a stand-in for the browser."""

import re
import signal
import socket
import threading
from unittest.mock import Mock

import pytest

from splatwise.backends import chosen_name
from splatwise.formats import save
from splatwise.rendering.frames import FrameRenderer
from splatwise.training.checkpoint import read_header
from splatwise.training.trainer import Trainer
from tests.cli.running import during_step, splatwise
from tests.emulator import emulating
from tests.emulator.memory import DEVICE, separate_memory
from tests.support import require
from tests.viewer.browsers import Browser
from tests.viewer.models import globe

require("viser")
from splatwise.viewer import live  # noqa: E402
from splatwise.viewer.page import Page  # noqa: E402
from splatwise.viewer.server import Server  # noqa: E402

STEPS, VIEW = ["--steps", 30], ["--view", "--port", 0]


@pytest.fixture(scope="module")
def unwatched(capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unwatched")
    assert splatwise("train", capture, "-o", folder, *STEPS) == 0
    return (folder / "splats.ply").read_bytes()


@pytest.fixture
def browser(monkeypatch):
    browser = Browser()
    monkeypatch.setattr(Server, "get_clients", lambda _: {0: browser})
    return browser


@pytest.fixture
def press_pause(monkeypatch):
    """A function that presses the button of the page that is open."""
    pages, start = [], live._Live.__init__
    monkeypatch.setattr(live._Live, "__init__", lambda *args: start(*args) or pages.append(args[0]))
    return lambda: pages[-1]._toggle(None)


def test_view_serves_on_loopback_until_ctrl_c(tmp_path, browser, monkeypatch, capsys):
    save(tmp_path / "[b]globe.ply", globe(100, flat=True))
    monkeypatch.setattr(Page, "wait", lambda _: signal.raise_signal(signal.SIGINT))
    assert splatwise("view", tmp_path / "[b]globe.ply", "--port", 0) == 0
    assert browser.frames[0].any()
    out, err = capsys.readouterr()
    said = re.fullmatch(r"Open http://127.0.0.1:(\d+) to see \[b\]globe.ply. Ctrl-C stops.\n", out)
    assert err == ""
    socket.create_server(("127.0.0.1", int(said[1]))).close()  # the port is free again


def test_watching_every_step_changes_no_bit(capture, unwatched, tmp_path, browser, monkeypatch):
    monkeypatch.setattr(live, "_SHARE", float("inf"))
    monkeypatch.setattr(live, "_SHORTEST_GAP", 0)
    assert splatwise("train", capture, "-o", tmp_path, *STEPS, *VIEW) == 0
    assert len({frame.tobytes() for frame in browser.frames}) == 30
    assert (tmp_path / "splats.ply").read_bytes() == unwatched


def test_the_page_is_drawn_where_the_trainer_chose(capture, tmp_path, browser, monkeypatch):
    def draw(*given, real=FrameRenderer.draw, **named):
        drawn_on.add(chosen_name())
        return real(*given, **named)

    drawn_on = set()
    monkeypatch.delenv("SPLATWISE_BACKEND", raising=False)
    monkeypatch.setattr(FrameRenderer, "draw", draw)
    with separate_memory(), emulating(device=DEVICE):
        assert splatwise("train", capture, "-o", tmp_path, "--steps", 2, *VIEW) == 0
    assert browser.frames[-1].any()
    assert drawn_on == {"cuda:ordered"}


def test_without_a_browser_nothing_is_copied_drawn_or_sent(capture, tmp_path, monkeypatch):
    def forbid():
        for owner, name in [(live, "FrameRenderer"), (Page, "refresh"), (live._Progress, "show")]:
            monkeypatch.setattr(owner, name, Mock(side_effect=AssertionError))
        monkeypatch.setattr(Trainer, "splats", lambda self: copies.append(0) or splats(self))

    copies, splats = [], Trainer.splats
    during_step(monkeypatch, 0, forbid)
    assert splatwise("train", capture, "-o", tmp_path, *STEPS, *VIEW) == 0
    assert len(copies) == 1  # the result


def test_a_pause_lasts_until_resumed(capture, unwatched, tmp_path, monkeypatch, press_pause):
    def resume_in_the_end(*_):
        logged.append(len((tmp_path / "log.jsonl").read_text().splitlines()))
        if len(logged) == 3:
            press_pause()

    logged = []
    during_step(monkeypatch, 11, press_pause)
    monkeypatch.setattr(Page, "wait", resume_in_the_end)
    assert splatwise("train", capture, "-o", tmp_path, *STEPS, *VIEW) == 0
    assert logged == [12, 12, 12]
    assert (tmp_path / "splats.ply").read_bytes() == unwatched


@pytest.mark.parametrize(("number", "delay"), [(signal.SIGINT, 0.3), (signal.SIGTERM, None)])
def test_a_signal_in_a_pause_or_just_before_saves_the_run(
    capture, unwatched, tmp_path, monkeypatch, press_pause, number, delay
):
    def pause_and_signal():
        press_pause()
        if delay is None:
            signal.raise_signal(number)
        else:
            threading.Timer(delay, signal.raise_signal, [number]).start()

    during_step(monkeypatch, 11, pause_and_signal)
    assert splatwise("train", capture, "-o", tmp_path, *STEPS, *VIEW) == 128 + number
    assert read_header(tmp_path / "checkpoint.npz").step == 12
    assert splatwise("train", capture, "-o", tmp_path, "--resume", *VIEW) == 0
    assert (tmp_path / "splats.ply").read_bytes() == unwatched


@pytest.mark.gpu
def test_one_signal_ends_a_pause_though_a_gpu_has_more_steps_to_report(
    device, capture, tmp_path, monkeypatch, press_pause, capsys
):
    during_step(monkeypatch, 5, lambda: (press_pause(), signal.raise_signal(signal.SIGTERM)))
    flags = "--steps", 1000, "--sh-degree", 0, "--backend", "webgpu"
    assert splatwise("train", capture, "-o", tmp_path, *flags, *VIEW) == 128 + signal.SIGTERM
    assert capsys.readouterr().err.count("Paused after step 6;") == 1
    assert read_header(tmp_path / "checkpoint.npz").step == 6


@pytest.mark.parametrize("command", [["view", "."], ["train", ".", "-o", "out", "--view"]])
def test_a_busy_port_is_reported_before_any_work(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        assert splatwise(*command, "--port", holder.getsockname()[1]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "already in use" in line
    assert not any(tmp_path.iterdir())


def test_ranks_cannot_be_watched(capture, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert splatwise("train", capture, "-o", tmp_path, *VIEW) == 1
    assert "one process" in capsys.readouterr().err
