"""The commands' pages, in headless Chromium."""

import io
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from splatwise.captures.colmap import read_model, write_model
from splatwise.formats import save
from splatwise.training.checkpoint import read_header
from tests.support import program, require
from tests.training.captures import save_tiny_capture
from tests.viewer.models import FROM_MINUS_Y, globe

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> **é** {1+1}"
PATIENCE = 120  # seconds
WIDTH, HEIGHT = 1000, 400  # so that the panel is clear of the middle
X, Y = WIDTH // 2, HEIGHT // 2


@pytest.fixture(scope="module")
def chromium():
    require("viser")
    with require("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@contextmanager
def opened(chromium, folder, *arguments):
    """The command's process and its page, which must ask for nothing from anywhere else."""
    command = [sys.executable, "-m", "splatwise", *map(str, arguments), "--port", "0"]
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    signal.signal(signal.SIGINT, usual)
    with process, chromium.new_page(viewport={"width": WIDTH, "height": HEIGHT}) as page:
        try:
            url = next(m[0] for line in process.stdout if (m := re.search(r"http://\S+", line)))
            asked = []
            page.on("request", lambda request: asked.append(request.url))
            page.on("websocket", lambda socket: asked.append(socket.url))
            page.set_default_timeout(1000 * PATIENCE)
            page.goto(url)
            yield process, page
            fetched = {urlsplit(x)[1:3] for x in asked if not x.startswith(("blob:", "data:"))}
            assert fetched == {(urlsplit(url).netloc, "/")}
        finally:
            process.kill()
            page.screenshot(path=folder / "page.png")  # for whoever wonders what it looked like


def until(page, test):
    """Wait for a screenshot [H, W, 3] that passes the test."""
    deadline = time.monotonic() + PATIENCE
    while not test(picture := np.array(Image.open(io.BytesIO(page.screenshot())), int)[..., :3]):
        assert time.monotonic() < deadline, f"the middle of the page stays {picture[Y, X]}"
        page.wait_for_timeout(250)
    return picture


def middle_is(color):
    return lambda picture: np.abs(picture[Y, X] - color).max() < 20


def shown(picture):
    """The share of the page's middle that the model covers."""
    return (picture[:, X - 150 : X + 150].max(axis=2) > 60).mean()


def outlined(picture):
    """How many pixels left of the panel have the green of the cameras' outlines."""
    red, green, blue = picture[:, : X + 150].T
    return ((green > red + 60) & (green > blue + 20)).sum()


def choose(page, label, option):
    page.get_by_label(label, exact=True).first.click()
    page.get_by_role("option", name=option, exact=True).click()


def interrupt(process):
    process.send_signal(signal.SIGINT)
    return process.communicate(timeout=PATIENCE)[0], process.returncode


def test_dragging_turns_the_model(chromium, tmp_path):
    model = tmp_path / f"{MARKUP}.ply"
    save(model, replace(globe(), staging=FROM_MINUS_Y, origin=(5e5, 5.4e6, 100.0)))
    with opened(chromium, tmp_path, "view", model) as (process, page):
        first = until(page, middle_is((128, 0, 128)))
        assert first[Y - 100, X, 2] > first[Y + 100, X, 2] + 100  # z is up
        assert first[Y, X + 100, 0] > first[Y, X - 100, 0] + 100  # and x to the right
        page.get_by_text(model.name, exact=True).wait_for()
        assert page.locator(".tabler-icon-share").count() == 0
        assert page.locator(".tabler-icon-adjustments").count() == 1  # which would be beside it

        page.mouse.move(X, Y)
        page.mouse.down()
        page.mouse.move(X - HEIGHT / 4, Y, steps=4)  # a quarter of a turn
        page.mouse.up()
        until(page, middle_is((255, 128, 128)))

        page.get_by_role("button", name="Reset view").click()
        until(page, middle_is((128, 0, 128)))
        choose(page, "Show", "normals")
        until(page, middle_is((128, 128, 255)))
        choose(page, "Show", "depth")
        until(page, middle_is((255, 246, 178)))
        assert interrupt(process) == ("", 0)


def test_training_is_watched_paused_and_interrupted(chromium, tmp_path):
    capture, run = save_tiny_capture(tmp_path / "capture"), tmp_path / "run"
    model, name = read_model(capture), f"{MARKUP}.png"
    first, *others = model.images
    (capture / "images" / first.name).rename(capture / "images" / name)
    write_model(capture / "sparse/0", replace(model, images=[replace(first, name=name), *others]))

    flags = ["-o", run, "--steps", 10**6, "--max-gaussians", 300, "--view"]
    with opened(chromium, tmp_path, "train", capture, *flags) as (process, page):
        until(page, lambda picture: shown(picture) > 0.1)
        page.get_by_role("button", name="Pause").click()
        paused = next(m for line in process.stdout if (m := re.search(r"step ([\d,]+);", line)))
        page.get_by_text(f"Step {paused[1]} of 1,000,000").wait_for()
        page.locator(".uplot canvas").wait_for()

        page.mouse.move(X, Y)
        page.mouse.wheel(0, 2500)  # back, until the model is small and the cameras are in view
        until(page, lambda picture: outlined(picture) > 40)
        page.get_by_role("checkbox", name="Cameras").uncheck()
        small = shown(until(page, lambda picture: outlined(picture) < 5))
        choose(page, "Go to photo", name)
        until(page, lambda picture: shown(picture) > 2 * small)

        said, status = interrupt(process)
        assert status == 130
        assert said.splitlines() == [
            f"error: interrupted (--resume goes on from {run / 'checkpoint.npz'})"
        ]
        assert read_header(run / "checkpoint.npz").step == int(paused[1].replace(",", ""))
