"""Whole runs on the CUDA back end."""

from dataclasses import replace

import pytest

from splatwise import InputError, load_capture
from splatwise.backends import cuda as cuda_backends
from splatwise.training.config import TrainConfig
from splatwise.training.trainer import Trainer
from tests.cli.running import splatwise
from tests.emulator import emulating
from tests.emulator.memory import DEVICE, separate_memory
from tests.training.captures import same_bits, save_tiny_capture


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_capture(tmp_path_factory.mktemp("capture"))


@pytest.fixture
def cuda(cuda):
    """If it is emulated, then with a memory of its own, so that a stray host tensor shows."""
    if not cuda.emulated:
        yield cuda
        return
    with separate_memory(), emulating(device=DEVICE):
        yield replace(cuda, device=DEVICE.type)


def trainer(folder, resume=None, **settings):
    config = TrainConfig(**{"steps": 40, "max_gaussians": 200, "eval": True} | settings)
    return Trainer(load_capture(folder), config, resume=resume)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        *(
            pytest.param(settings, marks=pytest.mark.slow)
            for settings in [
                {"strategy": "default", "exposure": True, "background": "random"},
                {"strategy": "mcmc"},
                {"model": "2dgs", "refine_poses": True},
            ]
        ),
    ],
    ids=str,
)
def test_a_short_run_scores_as_on_the_cpu(cuda, folder, settings):
    runs = [trainer(folder, backend=name, **settings) for name in ("cuda", "cpu")]
    before = runs[0].evaluate()["psnr"]
    assert runs[0]._train_state.model.state.values.device.type == cuda.device
    assert all(run.train().means.is_cpu for run in runs)
    got, want = (run.evaluate()["psnr"] for run in runs)
    assert got > before
    assert got - before == pytest.approx(want - before, rel=0.05)


def test_a_cuda_run_repeats_under_any_schedule_unless_told_not_to(folder):
    def model(seed, **settings):
        with emulating() as emulator:
            emulator.seed = seed
            run = trainer(folder, backend="cuda", steps=12, **settings)
            return run.describe(), run.train()

    (said, first), (_, second) = model(1), model(0)
    assert "on cuda:ordered (" in said
    assert same_bits(first, second)
    said, loose = model(0, deterministic=False)
    assert "on cuda (" in said
    assert not same_bits(first, loose)


def test_a_checkpoint_resumes_on_cuda_and_on_the_cpu(cuda, folder, tmp_path):
    whole = trainer(folder, backend="cuda", steps=12)
    for _ in range(5):
        whole.step()
    whole.save(tmp_path / "checkpoint")
    same, other = (
        trainer(folder, tmp_path / "checkpoint", backend=name, steps=12) for name in ("cuda", "cpu")
    )
    assert same_bits(same.train(), whole.train())
    other.train()
    assert other.evaluate()["psnr"] == pytest.approx(whole.evaluate()["psnr"], abs=0.05)


def test_the_command_trains_on_it(cuda, folder, tmp_path, capsys):
    assert splatwise("train", folder, "-o", tmp_path, "--steps", 3, "--backend", "cuda") == 0
    assert "cuda:ordered" in "".join(capsys.readouterr())
    assert (tmp_path / "splats.ply").stat().st_size > 0


def test_without_cuda_the_reason_is_given(folder, monkeypatch):
    missing = cuda_backends.platform._replace(obstacle=lambda: "torch finds no CUDA device")
    monkeypatch.setattr(cuda_backends, "platform", missing)
    with pytest.raises(InputError, match="torch finds no CUDA device; choose from"):
        trainer(folder, backend="cuda")
