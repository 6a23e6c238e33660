"""Two ranks under torchrun, over loopback, against one."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from splatwise.captures import load_capture
from splatwise.distributed import cli
from tests.harness import assert_close, assert_identical
from tests.scenes import Dice
from tests.support import on_two_ranks
from tests.training.courses import Course, thinned, tiny_capture

pytestmark = pytest.mark.slow

POINTS = 500
RUNS = {
    "budget": {"steps": 400, "max_gaussians": 1001},
    "mcmc": {"steps": 150, "max_gaussians": 601, "strategy": "mcmc", "exposure": True},
    "poses": {"steps": 100, "max_gaussians": 801, "refine_poses": True, "batch_size": 2},
    "2dgs": {"steps": 100, "max_gaussians": 801, "model": "2dgs", "background": "random"},
}


def jittered(capture):
    """Seeds on the floor tie in depth, and ties fall in the order in which Gaussians are dealt."""
    return replace(capture, points=capture.points + 1e-2 * Dice(0).normal(*capture.points.shape))


def one_rank(local_rank, rank, size, folder):
    capture, seen = jittered(thinned(load_capture(folder), POINTS)), {}
    for name, settings in RUNS.items():
        whole, resumed = Course(capture, **settings), Course(capture, **settings)
        first, pause = whole.run(end=1).arrays(), settings["steps"] // 3
        resumed.restore(whole.run(1, pause).arrays())
        seen[name] = {
            "first": first,
            "last": whole.run(pause).arrays(),
            "resumed": resumed.run(pause).arrays(),
            "psnr": whole.psnr(),
            "sizes": (len(whole.train_state.model), len(whole.train_state), max(whole.sizes)),
        }
    torch.save(seen, Path(folder, f"{rank}.pt"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def capture(folder):
    return jittered(tiny_capture(folder, views=12, size=(48, 37), points=POINTS))


@pytest.fixture(scope="module")
def ranks(capture, folder):
    on_two_ranks(__name__, folder)
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.parametrize("name", RUNS)
def test_two_ranks_train_as_well_as_one(capture, ranks, name):
    alone, got = Course(capture, **RUNS[name]), ranks[0][name]
    first, ids = alone.run(end=1).arrays(), torch.arange(len(alone.train_state))
    dealt = torch.cat([ids[::2], ids[1::2]])
    psnr = alone.run(1).psnr()
    assert_close(got["first"], {x: first[x][dealt] for x in ("moments", "statistics")}, 1e-3)
    assert_close(got["first"], {x: first[x] for x in first if x == "pose_moments"}, 1e-3)
    assert got["psnr"] == pytest.approx(psnr, abs=0.3)


@pytest.mark.parametrize("name", RUNS)
def test_ranks_share_one_model_and_resume_exactly(ranks, name):
    first, second = (seen[name] for seen in ranks)
    (own, total, most), (other, *_) = first["sizes"], second["sizes"]
    assert own + other == total == len(first["last"]["values"])
    assert most <= RUNS[name]["max_gaussians"]
    assert_identical(second["last"], first["last"])
    assert_identical(first["resumed"], first["last"])


def test_one_process_takes_up_the_state_of_two(capture, ranks):
    alone = Course(capture, **RUNS["budget"])
    alone.restore(ranks[0]["budget"]["last"])
    assert alone.psnr() == ranks[0]["budget"]["psnr"]


if __name__ == "__main__":
    cli(one_rank, sys.argv[1])
