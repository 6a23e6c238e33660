"""What a recipe changes with the capture, and with the length of a run."""

from pathlib import Path

import pytest
import torch

from splatwise import Camera, Capture, TrainConfig, View
from splatwise.core.splats import as_discs, splats_from_points
from splatwise.training.appearance.matting import Matting
from splatwise.training.coverage import Coverage
from splatwise.training.densify.budget import BudgetDensifier
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.model import GaussianModel
from splatwise.training.plan import Plan
from splatwise.training.recipes import RECIPES
from tests.training.courses import Course, tiny_capture


def rates(strategy, steps, **plan):
    schedule = RECIPES[strategy].schedule()
    schedule.plan = Plan(steps, 1000, 1.0, 10, 64, **plan)
    return schedule.rates(5)


def seed_size(steps, **plan):
    return RECIPES["mcmc"].seed_size_for(Plan(steps, 1000, 1.0, 10, 64, **plan))


@pytest.mark.parametrize("steps", [10, 60])
def test_a_short_run_of_mcmc_keeps_up_with_gsplats_default(tmp_path, steps):
    capture = tiny_capture(tmp_path)
    mcmc, default = (
        Course(capture, steps=steps, max_gaussians=160, strategy=name).run().psnr()
        for name in ("mcmc", "default")
    )
    assert mcmc > default - 0.5


@pytest.mark.parametrize("steps", [7000, 30_000])
def test_a_whole_run_of_mcmc_is_gsplats(steps):
    assert rates("mcmc", steps) == rates("default", steps)
    assert seed_size(steps) == 0.1


def test_a_short_run_of_the_first_revision_keeps_its_seeds_and_rates():
    assert seed_size(300, revision=1) == 0.1 < seed_size(300)
    assert rates("mcmc", 300, revision=1) == rates("default", 300) != rates("mcmc", 300)


@pytest.mark.parametrize(("revision", "statistic"), [(1, "grad2d"), (2, "absgrad2d")])
def test_discs_split_by_the_gradient_of_their_revision(tmp_path, revision, statistic):
    capture = tiny_capture(tmp_path)
    discs = as_discs(splats_from_points(capture.points, capture.colors))
    model = GaussianModel(discs, len(discs) + 1)
    getattr(model, statistic)[7] = 1
    densifier = BudgetDensifier(FreeSpace([capture.views[0].camera], discs.means))
    densifier.plan = Plan(20, len(discs) + 1, 1.0, 10, 64, revision)
    densifier.after_step(model, 9)  # the only round
    assert len(model) == len(discs) + 1
    assert not (model["means"] == discs.means[7]).all(dim=1).any()


def planned(photos, seen, points=100, filled=1.0):
    camera = Camera.look_at([0, 0, -3], [0, 0, 0], width=1000, height=500)
    views = (View("", Path(), camera),) * photos
    capture = Capture(views, *torch.zeros(2, points, 3))
    return RECIPES["budget"].plan(capture, views, TrainConfig(), Coverage(seen, filled))


def test_the_same_photos_of_a_larger_scene_get_more():
    plans = [planned(40, seen) for seen in (1.0, 0.8, 0.4)]
    assert plans[0].max_gaussians < plans[1].max_gaussians < plans[2].max_gaussians
    assert plans[0].steps < plans[1].steps < plans[2].steps
    assert planned(400, 0.01).max_gaussians == planned(400, 0.05).max_gaussians  # long already


def test_a_dense_cloud_at_most_doubles_the_budget():
    assert planned(40, 0.8, 3_000_000).max_gaussians == 2 * planned(40, 0.8).max_gaussians


def test_gaussians_lie_closer_in_a_photo_that_is_mostly_transparent():
    assert planned(40, 0.8, filled=0.25).spacing == pytest.approx(planned(40, 0.8).spacing / 2)


def test_coverage_counts_the_points_in_a_photo(tmp_path):
    capture = tiny_capture(tmp_path)
    middle = capture.points.median(0).values
    points = torch.stack([middle, middle, middle, middle + 1e3 * torch.tensor([0.0, 0, 1])])
    assert Coverage.of(capture.views, points, Matting()) == Coverage(seen=0.75, filled=1.0)
