"""What a flaw in the demo's photos costs the model, as judged on clean photos held out."""

import numpy as np
import pytest

from splatwise import TrainConfig, Trainer
from tests.training.appearance.flaws import clothes, flawed, log_gains, passing, vignetted
from tests.training.courses import tiny_capture

pytestmark = pytest.mark.slow

VIEWS = 32
MOST_COST = 0.7  # dB, after the colour fit


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return tiny_capture(tmp_path_factory.mktemp("clean"), VIEWS, (128, 96), points=1500)


@pytest.fixture(scope="module")
def cost_of(clean):
    def trainer(capture, **settings):
        return Trainer(capture, TrainConfig(steps=500, max_gaussians=4000, eval=True, **settings))

    judge = trainer(clean)
    best = judge.score(judge.train())["fitted_psnr"]

    def cost(capture, **settings):
        return best - judge.score(trainer(capture, **settings).train())["fitted_psnr"]

    return cost


@pytest.mark.parametrize(
    ("exposure", "balance", "corners"),
    [(0.4, 0, 1), (0, 0.2, 1), (0, 0, 0.5)],
    ids=["exposure", "white balance", "vignetting"],
)
def test_photos_that_differ_cost_little(clean, cost_of, tmp_path, exposure, balance, corners):
    gains = np.exp(log_gains(VIEWS, exposure, balance))
    capture = flawed(clean, tmp_path, lambda i, levels: vignetted(levels * gains[i], corners))
    assert cost_of(capture) < MOST_COST


def test_all_three_cost_little_only_once_evened_out(clean, cost_of, tmp_path):
    gains = np.exp(log_gains(VIEWS, 0.4, 0.15))
    capture = flawed(clean, tmp_path, lambda i, levels: vignetted(levels * gains[i], 0.6))
    assert cost_of(capture) < MOST_COST < cost_of(capture, appearance="none")


def test_a_passer_by_costs_little_only_if_robust(clean, cost_of, tmp_path):
    capture = flawed(clean, tmp_path, passing(range(9, 20), clothes))
    assert cost_of(capture, robust=True) < MOST_COST < cost_of(capture)


def test_a_moving_shadow_costs_little(clean, cost_of, tmp_path):
    capture = flawed(clean, tmp_path, passing(range(9, 20), lambda levels: 0.55 * levels))
    assert cost_of(capture, robust=True) < MOST_COST


def test_robust_costs_a_still_scene_next_to_nothing(clean, cost_of):
    assert cost_of(clean, robust=True) < 0.2
