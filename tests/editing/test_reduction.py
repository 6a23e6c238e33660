"""Smaller and cleaner models, through `splatwise convert`."""

from dataclasses import replace

import pytest
import torch

import splatwise
from splatwise import Splats
from tests.cli.running import splatwise as command
from tests.surfaces.scenes import ball_scan
from tests.viewer.models import globe


@pytest.fixture(scope="module")
def ball(tmp_path_factory):
    return ball_scan(tmp_path_factory.mktemp("ball"))


def converted(folder, splats, *flags):
    splatwise.save(folder / "in.ply", splats, overwrite=True)
    assert command("convert", folder / "in.ply", folder / "out.ply", "--overwrite", *flags) == 0
    return splatwise.load(folder / "out.ply")


def moved(splats, *offset):
    return replace(splats, means=splats.means + torch.tensor(offset))


@pytest.mark.parametrize("with_capture", [False, True])
def test_what_is_hidden_goes_first(ball, tmp_path, with_capture, monkeypatch):
    monkeypatch.setattr("splatwise.editing.default_path._VIEW_SIZE", (80, 60))
    cored = Splats.join([ball[0], globe(500, scale=0.5)])
    flags = ["--capture", ball[1].folder] * with_capture
    kept = converted(tmp_path, cored, "--max-gaussians", 1200, *flags)
    assert len(kept) == 1200
    assert kept.means.norm(dim=1).min() > 0.9


def test_fine_tuning_wins_back_what_pruning_loses(ball, tmp_path):
    splats, capture = ball
    camera, flags = capture.views[0].camera, ["--max-gaussians", 300, "--capture", capture.folder]
    whole, pruned, tuned = (
        splatwise.render(x, camera, planes=["color"]).color
        for x in (
            splats,
            converted(tmp_path, splats, *flags),
            converted(tmp_path, splats, *flags, "--fine-tune"),
        )
    )
    assert splatwise.psnr(tuned, whole) > splatwise.psnr(pruned, whole) + 6


def test_what_no_photo_shows_is_dropped(ball, tmp_path):
    extras = globe(1000, scale=0.5), moved(globe(100), 30, 0, 0)
    flags = "--min-photos", 1, "--capture", ball[1].folder
    kept = converted(tmp_path, Splats.join([ball[0], *extras]), *flags)
    assert (kept.means.norm(dim=1) - 1).abs().max() < 1e-3
    assert (kept.means[:, 0] > 0).sum() == (ball[0].means[:, 0] > 0).sum()


def test_fog_and_islands_are_dropped(tmp_path):
    scene = Splats.join([globe(), globe(10, scale=1.01), moved(globe(900, scale=0.3), 2, 0, 0)])
    assert len(converted(tmp_path, scene, "--max-radius", 0.5)) == 2900
    assert len(converted(tmp_path, scene, "--max-gap", 0.2)) == 2010
    assert len(converted(tmp_path, scene, "--max-gap", 1)) == 2910


def test_a_box_can_be_turned(tmp_path):
    flags = "--box", -2, -0.1, -2, 2, 0.1, 2, "--box-turn", 0, 0, 45
    x, y, _ = converted(tmp_path, globe(), *flags).means.T
    assert (x - y).abs().max() == pytest.approx(0.1 * 2**0.5, abs=0.01)


def test_joined_models_keep_their_places_in_the_world(tmp_path):
    splatwise.save(other := tmp_path / "other.ply", replace(globe(50), origin=(5e5 + 10, 0.0, 0.0)))
    both = converted(tmp_path, replace(globe(100), origin=(5e5, 0.0, 0.0)), "--join", other)
    assert both.means[100:, 0].mean() + both.origin[0] - 5e5 == pytest.approx(10, abs=0.1)
