"""Finishing a scan by eye, in headless Chromium."""

import re
import shlex
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch

import splatwise
from splatwise import Splats
from tests.cli.running import splatwise as command
from tests.support import require
from tests.viewer.driving import X, opened, until
from tests.viewer.models import FROM_MINUS_Y, globe

pytestmark = pytest.mark.slow

HEIGHT = 900
Y = HEIGHT // 2


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def unfold(page, name):
    page.get_by_text(name, exact=True).click()


def test_a_scan_is_cropped_measured_scaled_and_saved_as_its_command_would(chromium, tmp_path):
    junk = globe(500, scale=0.2)
    junk = replace(junk, means=junk.means + torch.tensor([0, 1, 1.5]))
    model = tmp_path / "a scan; $(true).ply"
    splatwise.save(model, replace(Splats.join([globe(), junk]), staging=FROM_MINUS_Y))
    with opened(chromium, tmp_path, "view", model, height=HEIGHT) as (_, page):

        def has_junk(picture):
            return picture[Y - 290, X + 20].max() > 60

        until(page, has_junk)
        unfold(page, "Measure")
        press(page, "Pick two points")
        page.get_by_text("Click two points").wait_for()
        for x in (X - 150, X + 150):
            page.mouse.click(x, Y, delay=50)
        seen = float(re.search(r"\d\.\d+", page.get_by_text("Distance:").inner_text())[0])
        assert seen == pytest.approx(1.02, abs=0.02)  # where those two rays meet a unit sphere
        page.get_by_label("True length").fill("0.25")
        press(page, "Scale to it")
        page.get_by_text("Distance: 0.25.").wait_for()
        unfold(page, "Measure")

        unfold(page, "Crop")
        page.get_by_role("checkbox", name="Box").check()
        page.get_by_text("2,000 of 2,500 Gaussians").wait_for()
        until(page, lambda picture: not has_junk(picture))
        press(page, "Undo")
        until(page, has_junk)
        page.get_by_role("checkbox", name="Box").check()
        until(page, lambda picture: not has_junk(picture))

        page.mouse.move(X, Y - 50)  # the middle handle's upward arrow
        page.mouse.down()
        page.mouse.move(X, Y - 170, steps=4)
        page.mouse.up()
        until(page, has_junk)
        unfold(page, "Crop")

        unfold(page, "Views")
        press(page, "Open on this view")
        press(page, "Add a key frame")
        unfold(page, "Save")
        press(page, "Save the file")
        page.get_by_text("Wrote ").wait_for()
        convert, render = (
            shlex.split(x)[1:] for x in page.locator("pre").inner_text().split("\n\n")
        )
        press(page, "Save the file")
        page.get_by_text(re.compile("Not done: .* exists")).wait_for()

    saved = (tmp_path / "clean.ply").rename(tmp_path / "by eye.ply")
    assert command(*convert) == 0
    assert (tmp_path / "clean.ply").read_bytes() == saved.read_bytes()
    means = splatwise.load(saved).means
    assert np.ptp(means[:, 0].numpy()) == pytest.approx(2 * 0.25 / seen, rel=0.01)
    assert means[:, 2].min() > -0.8 * 0.25 / seen  # the box has left the ball's foot
    assert command(*render[:-1], tmp_path / "still.png") == 0


def test_a_phone_shows_the_whole_subject(chromium, tmp_path):
    splatwise.save(model := tmp_path / "globe.ply", replace(globe(), staging=FROM_MINUS_Y))
    size = {"width": 360, "height": 640}
    with (
        opened(chromium, tmp_path, "view", model) as (_, page),
        chromium.new_page(viewport=size, is_mobile=True) as phone,
    ):
        phone.goto(page.url)

        def is_a_whole_disc(picture):
            colored = np.ptp(picture[170:470], axis=2) > 40
            return abs(colored.sum() / (np.pi * 129**2) - 1) < 0.05

        until(phone, is_a_whole_disc)


def test_another_page_cannot_drive_it(chromium, tmp_path):
    splatwise.save(model := tmp_path / "globe.ply", globe())
    with opened(chromium, tmp_path, "view", model) as (_, page), chromium.new_page() as other:
        page.get_by_text("does not say which way is up").wait_for()
        (tmp_path / "other.html").write_text("another site")
        other.goto((tmp_path / "other.html").as_uri())
        script = """([url, protocol]) => new Promise((done) => {
            const socket = new WebSocket(url, [protocol]);
            socket.onmessage = () => done("served");
            socket.onclose = (event) => done(event.code);
        })"""
        version = require("viser").__version__
        socket = [f"ws://{urlsplit(page.url).netloc}", f"viser-v{version}"]
        assert page.evaluate(script, socket) == "served"
        assert other.evaluate(script, socket) == 1008
