"""What a recipe changes with the length of a run."""

import pytest

from splatwise.training.config import TrainConfig
from splatwise.training.plan import Plan
from splatwise.training.recipes import RECIPES
from tests.training.courses import Course, tiny_capture


def rates(strategy, steps, **plan):
    schedule = RECIPES[strategy].schedule()
    schedule.plan = Plan(steps, 1000, 1.0, 10, 64, **plan)
    return schedule.rates(5)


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
    for given in (steps, None):
        assert RECIPES["mcmc"].seed_size_for(TrainConfig(steps=given)) == 0.1


def test_a_short_run_of_the_first_revision_keeps_its_rates():
    assert rates("mcmc", 300, revision=1) == rates("default", 300) != rates("mcmc", 300)
