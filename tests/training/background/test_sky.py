"""What is taken for sky or a backdrop, and what is not."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import splatwise
from splatwise import TrainConfig
from splatwise.core.splats import Splats, as_discs, splats_from_points
from splatwise.training.appearance.matting import Matting
from splatwise.training.appearance.response import Responses
from splatwise.training.background.air import haze
from splatwise.training.background.shell import shell_of
from splatwise.training.background.sky import find_sky
from splatwise.training.model import GaussianModel
from splatwise.training.plan import Plan
from splatwise.training.start import sky_for, with_shell
from tests.training.background.scenes import (
    BLUE,
    DUSK,
    UP,
    clouds,
    over_ground,
    photographed,
    plain,
    ring,
    room,
)

PLAN = Plan(100, 5000, 4.0, 16, 96)


def sky_of(capture, **matting):
    return find_sky(capture, capture.views, UP, Matting(**matting))


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    return photographed(tmp_path_factory.mktemp("studio"), clouds())


@pytest.fixture(scope="module")
def sky(studio):
    return sky_of(studio)


def test_the_shell_alone_draws_the_backdrop(studio, sky):
    shell, view = shell_of(sky, 5000), studio.views[3]
    assert (shell.means.norm(dim=1) > 30 * studio.scale).all()
    drawn = splatwise.render(shell, view.camera).color
    assert (drawn - view.photo() / 255)[:20].abs().mean() < 0.03


@pytest.mark.parametrize("above", [plain(BLUE), plain((0.95, 0.95, 0.95)), clouds(DUSK)])
def test_sky_is_known_by_its_colour_or_its_parallax(tmp_path, above):
    sky = sky_of(photographed(tmp_path, over_ground(above), ring(24)))
    for thumbnail in sky.thumbnails:
        heights = thumbnail.rays()[:, 2]
        assert thumbnail.free[heights > 0.12].float().mean() > 0.9
        assert not thumbnail.free[heights < -0.2].any()


@pytest.mark.parametrize("walls", [room((0.7, 0.7, 0.66), 0), room(BLUE, 0.06)])
def test_walls_without_seed_points_are_not_sky(tmp_path, walls):
    assert sky_of(photographed(tmp_path, walls, ring(24))) is None


def test_water_under_a_drone_is_not_sky(tmp_path, studio):
    grid = [((x, y, 6), (x, y + 0.1, 0)) for x in (-1, 0, 1) for y in (-1, 0, 1)]
    assert sky_of(photographed(tmp_path, plain(BLUE), grid)) is None
    circling = photographed(tmp_path, plain(BLUE), ring(heights=(2.5, 3)))
    assert sky_of(circling) is not None
    assert sky_of(replace(circling, crs="EPSG:32615")) is None


def test_a_floor_that_goes_on_past_its_seed_points_is_no_backdrop(tmp_path):
    def carpet(eye, rays):
        along = (-0.1 - eye[2]) / rays[:, 2]
        near = np.linalg.norm(eye + along[:, None] * rays, axis=1) < 1.6
        return np.full_like(rays, 0.5), np.where(near, along, np.inf)

    assert sky_of(photographed(tmp_path, carpet, ring(heights=(2.5, 3)))) is None


def test_the_colour_of_the_background_needs_no_shell(tmp_path):
    capture = photographed(tmp_path, plain((0, 0, 0)))
    assert sky_of(capture) is None
    assert not sky_of(capture, background="random").colors.median(dim=0).values.any()


def test_what_is_masked_or_transparent_is_not_sky(tmp_path):
    capture = photographed(tmp_path, plain(BLUE))
    masks = {view: view.path.with_suffix(".mask.png") for view in capture.views}
    for view, path in masks.items():
        kept = ((view.photo() / 255 - torch.tensor(BLUE)).abs() > 0.01).any(-1)
        Image.fromarray(kept.numpy()).save(path)
    assert sky_of(capture, masks=masks) is None
    assert sky_of(capture, masks=masks, mask_mode="transparent", background="random") is None
    for view, path in masks.items():
        with Image.open(view.path) as photo, Image.open(path) as mask:
            photo.putalpha(mask.convert("L"))
            photo.save(view.path)
    assert sky_of(capture, background=(1, 1, 1)) is None


def test_the_sky_has_the_colours_of_the_evened_photos(studio, sky):
    table = np.zeros((len(studio.views), 6), np.float32)
    table[:, :3] = np.log(2)
    darker = find_sky(studio, studio.views, UP, Matting(), Responses(table))
    assert (2 * darker.colors.mean(0) - sky.colors.mean(0)).abs().max() < 0.02


def test_only_the_default_recipe_looks_for_sky(studio):
    def found(plan=PLAN, **settings):
        return sky_for(studio, studio.views, TrainConfig(**settings), plan, Matting(), None)

    assert found()
    assert not found(replace(PLAN, revision=1))
    assert not found(strategy="mcmc")
    assert not found(isolate=True)


@pytest.mark.parametrize("cap", [5, 10, 300, 50_000])
def test_the_start_keeps_within_the_cap(studio, sky, cap):
    seeds = as_discs(splats_from_points(studio.points[:cap], studio.colors[:cap], 0))
    start = with_shell(seeds, sky, replace(PLAN, max_gaussians=cap))
    far = int((start.means.norm(dim=1) > sky.radius / 2).sum())
    assert start.flat
    assert cap / 40 - 1 < far <= cap / 10
    assert len(start) == min(cap, len(seeds) + far)


def test_haze_is_what_hangs_before_the_sky_but_for_wires(studio, sky):
    def gaussian(height, size, color):
        one = splats_from_points(torch.tensor([[0, 0, height]]), torch.tensor([color]), 0)
        return replace(one, log_scales=torch.full((1, 3), size).log())

    brown = (0.2, 0.1, 0.0)
    subject = splats_from_points(studio.points, studio.colors, 0)
    odd = [
        gaussian(1.3, 0.003, BLUE),
        gaussian(1.3, 0.05, brown),
        gaussian(0.5, 0.8, brown),  # a veil that is centred in the globe
        gaussian(1.3, 0.003, brown),  # a wire
    ]
    model = GaussianModel(Splats.join([*odd, subject, shell_of(sky, 500)]))
    assert haze(model, sky).nonzero()[:, 0].tolist() == [0, 1, 2]
