"""A run's CUDA kernels are all asked for before its first step."""

from contextlib import contextmanager

import pytest
import torch

import splatwise
from splatwise.training import trainer
from splatwise.training.step import self_test
from tests.emulator import Emulator, emulating
from tests.emulator.memory import DEVICE, separate_memory
from tests.training.captures import same_bits, save_tiny_capture
from tests.training.courses import white_masks

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return splatwise.load_capture(save_tiny_capture(tmp_path_factory.mktemp("capture")))


@contextmanager
def noting_loads():
    """A fresh emulator, and the name of each program that it loads, by its source."""

    def load(source, name):
        loaded[source] = name
        return Emulator.load(emulator, source, name)

    loaded = {}
    with separate_memory(), emulating(fresh=True, device=DEVICE) as emulator:
        emulator.load = load
        yield emulator, loaded


def run_of(capture, losses=None, **settings):
    settings = {"steps": 40, "max_gaussians": 200, "backend": "cuda"} | settings
    return splatwise.Trainer(capture, splatwise.TrainConfig(**settings), losses=losses)


def test_the_cuda_self_test_asks_for_just_its_kernels():
    with noting_loads() as (emulator, loaded):
        assert not self_test.check("cuda:ordered", DEVICE)[1]
    assert loaded
    assert emulator.foreseen == loaded.keys()


@pytest.mark.parametrize(
    "settings",
    [
        {"eval": True},
        pytest.param({"strategy": "default", "exposure": True, "robust": True}, marks=slow),
        pytest.param({"strategy": "mcmc", "deterministic": False, "masks": True}, marks=slow),
        pytest.param({"model": "2dgs", "refine_poses": True, "eval": True}, marks=slow),
        pytest.param({"batch_size": 2, "normal_weight": 0.1, "sh_degree": 1}, marks=slow),
    ],
    ids=str,
)
def test_a_cuda_run_asks_for_just_its_kernels(capture, settings):
    masks = {"masks": white_masks(capture)} if "masks" in settings else {}
    with noting_loads() as (emulator, loaded):
        run = run_of(capture, **settings | masks)
        assert not loaded
        splats = run.train()
        if run.config.eval:
            run.score(splats)
    assert [name for source, name in loaded.items() if source not in emulator.foreseen] == []
    assert len(emulator.foreseen) == len(loaded)


class Counting(splatwise.Loss):
    planes, calls = "depth", 0

    def forward(self, render, sample):
        self.calls += 1
        return render.depth.mean()


@slow
def test_a_cuda_rehearsal_leaves_no_trace(capture, monkeypatch):
    def train():
        losses = [splatwise.PhotometricLoss(), Counting()]
        run = run_of(capture, losses, steps=3, sh_degree=0, exposure=True, refine_poses=True)
        return run.train(), losses[1].calls

    before = torch.get_rng_state()
    with noting_loads() as (emulator, loaded):
        rehearsed, calls = train()
        assert emulator.foreseen == loaded.keys()
        monkeypatch.setattr(trainer, "compile_run", lambda *_: None)
        assert same_bits(rehearsed, train()[0])
    assert calls == 3
    assert torch.equal(torch.get_rng_state(), before)
