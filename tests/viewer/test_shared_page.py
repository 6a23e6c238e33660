"""The page that `convert` writes, opened from disk in headless Chromium."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import splatwise
from splatwise import Staging, Viewpoint
from splatwise.editing.framing import orbit_around
from splatwise.sharing import page as pages
from tests.cli.running import splatwise as command
from tests.support import program
from tests.viewer.driving import MARKUP, PATIENCE, until
from tests.viewer.models import globe

pytestmark = pytest.mark.slow

ORIGIN = (512_345.0, 5_400_000.0, 100.0)


@pytest.fixture
def model(tmp_path):
    program("npm")
    noise = torch.randn(2000, 4, 3, generator=torch.Generator().manual_seed(0))
    staging = Staging(up=(0.6, 0.0, 0.8), view=Viewpoint((1, -4, 1), (0.3, 0, -0.2), 0.7))
    splats = replace(splats := globe(), sh0=splats.sh0 + 0.3 * noise[:, :1], shN=0.3 * noise[:, 1:])
    splatwise.save(path := tmp_path / "globe.ply", replace(splats, staging=staging, origin=ORIGIN))
    return path


@pytest.mark.parametrize(("width", "height"), [(720, 480), (360, 640)])
def test_it_opens_offline_on_our_own_picture_and_turns(chromium, model, width, height):
    file = model.with_name(f"{MARKUP}.html")
    assert command("convert", model, file) == 0
    splats = splatwise.load(model)
    (camera,) = orbit_around(splats).cameras(1, width, height)
    ours = 255 * splatwise.render(splats, camera, planes=["color"]).color.clamp(0, 1).numpy()

    def psnr(picture):
        return 10 * np.log10(255**2 / np.square(picture - ours)[:-70].mean())  # above the bar

    with chromium.new_page(viewport={"width": width, "height": height}, offline=True) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(file.as_uri())
        until(page, lambda picture: psnr(picture) > 25)
        assert page.title() == MARKUP

        page.mouse.move(20, height / 2)
        page.mouse.down()
        page.mouse.move(width - 20, height / 2, steps=4)
        page.mouse.up()
        until(page, lambda picture: psnr(picture) < 20 and picture.mean() > ours.mean() / 2)
        assert len([url for url in asked if not url.startswith(("blob:", "data:"))]) == 1


def test_it_has_its_renderers_licence_and_not_the_scans_place(model):
    file = model.with_suffix(".html")
    assert command("convert", model, file) == 0
    text = file.read_text()
    assert "Permission is hereby granted" in text
    assert "512345" not in text
    assert command("convert", model, file) == 1


def test_a_large_model_becomes_a_folder_to_host(model, monkeypatch, capsys):
    monkeypatch.setattr(pages, "MOST_GAUSSIANS", 1999)
    assert command("convert", model, model.with_name("site.html")) == 0
    assert "host that folder" in capsys.readouterr().out
    assert '"model": "scene.sog"' in (model.parent / "site/index.html").read_text()
    hosted = splatwise.load(model.parent / "site/scene.sog")
    assert (len(hosted), hosted.origin) == (2000, (0, 0, 0))
