"""Driving a command's page in headless Chromium."""

import io
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

MARKUP = "<img src=x onerror=alert(1)> **é** {1+1}"
PATIENCE = 120  # seconds
WIDTH, HEIGHT, PANEL = 1000, 400, 324
X, Y = (WIDTH - PANEL) // 2, HEIGHT // 2


@contextmanager
def opened(chromium, folder, *arguments, height=HEIGHT):
    """The command's process and its page, which must ask for nothing from anywhere else."""
    command = [sys.executable, "-m", "splatwise", *map(str, arguments), "--port", "0"]
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    signal.signal(signal.SIGINT, usual)
    with process, chromium.new_page(viewport={"width": WIDTH, "height": height}) as page:
        try:
            url = next(m[0] for line in process.stdout if (m := re.search(r"http://\S+", line)))
            asked = []
            page.on("request", lambda request: asked.append(request.url))
            page.on("websocket", lambda socket: asked.append(socket.url))
            page.set_default_timeout(1000 * PATIENCE)
            page.goto(url)
            yield process, page
            fetched = {urlsplit(x)[1:3] for x in asked if not x.startswith(("blob:", "data:"))}
            assert fetched <= {(urlsplit(url).netloc, x) for x in ("/", "/alive")}
        finally:
            process.kill()
            page.screenshot(path=folder / "page.png")  # for whoever wonders what it looked like


def until(page, test):
    """Wait for a screenshot [H, W, 3] that passes the test."""
    deadline = time.monotonic() + PATIENCE
    while not test(picture := np.array(Image.open(io.BytesIO(page.screenshot())), int)[..., :3]):
        assert time.monotonic() < deadline, "the page never looked like that"
        page.wait_for_timeout(250)
    return picture


def middle_is(color):
    return lambda picture: np.abs(picture[Y, X] - color).max() < 20


def choose(page, label, option):
    page.get_by_label(label, exact=True).first.click()
    page.get_by_role("option", name=option, exact=True).click()


def interrupt(process):
    process.send_signal(signal.SIGINT)
    return process.communicate(timeout=PATIENCE)[0], process.returncode
