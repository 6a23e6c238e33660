"""The commands' pages, in headless Chromium."""

import re
from dataclasses import replace

import pytest

from splatwise.captures.colmap import read_model, write_model
from splatwise.formats import save
from splatwise.training.checkpoint import read_header
from tests.training.captures import save_tiny_capture
from tests.viewer.driving import HEIGHT, MARKUP, X, Y, choose, interrupt, middle_is, opened, until
from tests.viewer.models import FROM_MINUS_Y, globe

pytestmark = pytest.mark.slow


def shown(picture):
    """The share of the page's middle that the model covers."""
    return (picture[:, X - 150 : X + 150].max(axis=2) > 60).mean()


def outlined(picture):
    """How many pixels left of the panel have the green of the cameras' outlines."""
    red, green, blue = picture[:, : X + 150].T
    return ((green > red + 60) & (green > blue + 20)).sum()


def test_dragging_turns_the_model(chromium, tmp_path):
    model = tmp_path / f"{MARKUP}.ply"
    save(model, replace(globe(), staging=FROM_MINUS_Y, origin=(5e5, 5.4e6, 100.0)))
    with opened(chromium, tmp_path, "view", model) as (process, page):
        until(page, middle_is((128, 0, 128)))
        until(page, lambda seen: seen[Y - 100, X, 2] > seen[Y + 100, X, 2] + 100)  # z is up
        until(page, lambda seen: seen[Y, X + 100, 0] > seen[Y, X - 100, 0] + 100)  # x is right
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
        assert page.title() == f"{model.name} - Splatwise"
        assert interrupt(process) == ("", 0)
        page.get_by_text("The server has stopped").wait_for()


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
        page.mouse.move(X, Y)
        page.mouse.wheel(0, 2500)
        until(page, lambda picture: shown(picture) < 2 * small)
        choose(page, "Go to photo", name)  # the same one again
        until(page, lambda picture: shown(picture) > 2 * small)

        said, status = interrupt(process)
        assert status == 130
        assert said.splitlines() == [
            f"error: interrupted (--resume goes on from {run / 'checkpoint.npz'})"
        ]
        assert read_header(run / "checkpoint.npz").step == int(paused[1].replace(",", ""))
        page.get_by_text(f"Training was interrupted after step {paused[1]}.").wait_for()


@pytest.mark.parametrize("blocked", [False, True])
def test_the_page_says_how_training_ended(chromium, tmp_path, blocked):
    capture, run = save_tiny_capture(tmp_path / "capture"), tmp_path / "run"
    steps = 8000  # enough to outlast the page's loading
    flags = ["-o", run, "--steps", steps, "--max-gaussians", 300, "--view"]
    with opened(chromium, tmp_path, "train", capture, *flags) as (_, page):
        page.get_by_role("button", name="Pause").click()
        if blocked:
            (run / "splats.ply/in the way").mkdir(parents=True)
        page.get_by_role("button", name="Resume").click()
        news = "saving its results failed" if blocked else f"The model is {run / 'splats.ply'}"
        page.get_by_text(news).wait_for()
