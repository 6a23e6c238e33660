"""Planning for a GPU's memory, and running out of it."""

from dataclasses import replace

import pytest
import torch

from splatwise import Densifier, load_capture
from splatwise.backends import step_queue
from splatwise.backends.cuda import binning
from splatwise.backends.cuda.backend import CudaBackend
from splatwise.backends.state import state_bytes
from splatwise.backends.webgpu import DeviceMemoryError
from splatwise.backends.webgpu.backend import WebGpuBackend
from splatwise.training import device_memory, recipes
from splatwise.training.config import TrainConfig
from splatwise.training.model import GaussianModel
from splatwise.training.trainer import Trainer
from tests.emulator.memory import DEVICE
from tests.training.captures import save_tiny_capture
from tests.training.steps import model_and_cameras

CARD = 8 << 30


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return load_capture(save_tiny_capture(tmp_path_factory.mktemp("capture")))


@pytest.fixture
def _large_plan_for_a_card(monkeypatch):
    plan = recipes.Recipe.plan

    def large(self, capture, views, config, *given):
        own = plan(self, capture, views, config, *given)
        return replace(own, max_gaussians=config.max_gaussians or 6_200_000)

    monkeypatch.setattr(recipes.Recipe, "plan", large)
    for backend in (CudaBackend, WebGpuBackend):
        monkeypatch.setattr(backend, "memory", lambda _: CARD)
    monkeypatch.setattr(WebGpuBackend, "most_gaussians", lambda *_: 10**8)


@pytest.mark.parametrize("degree", range(5))
def test_the_states_bytes_are_its_real_ones(degree):
    model, _ = model_and_cameras(degree)
    assert sum(table.nbytes for table in model.state) == len(model) * state_bytes(degree)


@pytest.mark.usefixtures("_large_plan_for_a_card")
def test_the_budget_follows_the_devices_memory(gpu, capture):
    def budget(**settings):
        with pytest.warns(UserWarning, match=r"room for about [\d,]+ of 6,200,000 Gaussians"):
            return Trainer(capture, TrainConfig(backend=gpu.name, **settings)).plan.max_gaussians

    assert 2 * state_bytes(3) * (usual := budget()) < CARD / 2
    assert 2_000_000 < usual < budget(sh_degree=0)
    assert budget(sh_degree=4) < usual
    assert (budget(deterministic=False) > usual) == (gpu.name == "cuda")
    assert budget(max_gaussians=6_200_000) == 6_200_000
    assert Trainer(capture, TrainConfig(backend="cpu")).plan.max_gaussians == 6_200_000


def test_the_fixed_orders_slots_count_towards_drawing_in_parts(monkeypatch):
    monkeypatch.setattr(binning, "device_memory", lambda _: CARD)
    assert binning.pair_limit(DEVICE, 11) * (binning.PAIR_BYTES + 44) <= CARD / 3
    assert binning.pair_limit(DEVICE, 0) > 2 * binning.pair_limit(DEVICE, 11)


def refusal(gpu):
    if gpu.name == "cuda":
        return torch.cuda.OutOfMemoryError("CUDA out of memory")
    return DeviceMemoryError("the WebGPU device is out of memory")


def fail_steps_past(gpu, monkeypatch, count):
    launch = step_queue.StepQueue._launch

    def within(self, step):
        if self.size > count:
            raise refusal(gpu)
        launch(self, step)

    monkeypatch.setattr(step_queue.StepQueue, "_launch", within)


def trainer(gpu, capture, resume=None, densifier=None, **settings):
    settings = {"steps": 40, "max_gaussians": 300, "sh_degree": 0, "eval": True} | settings
    config = TrainConfig(backend=gpu.name, **settings)
    return Trainer(capture, config, resume=resume, densifier=densifier)


def test_running_out_in_a_step_lowers_the_budget_for_good(gpu, capture, monkeypatch, tmp_path):
    fail_steps_past(gpu, monkeypatch, 130)
    run = trainer(gpu, capture)
    before = run.evaluate()["psnr"]
    with pytest.warns(UserWarning, match="ran out of memory with 1.. Gaussians; going on with at"):
        model = run.train()
    assert 100 < len(model) <= run.plan.max_gaussians <= 130
    assert run.evaluate()["psnr"] > before + 1
    run.save(tmp_path / "checkpoint")
    assert trainer(gpu, capture, tmp_path / "checkpoint").plan == run.plan


def test_running_out_in_a_round_leaves_every_table_whole(gpu, capture, monkeypatch):
    run, failures = trainer(gpu, capture, steps=20), [refusal(gpu)]
    for _ in range(9):  # the first round ends the next step
        run.step()
    owner, name = (torch, "index_select") if gpu.name == "cuda" else (gpu.device, "empty")
    allocate = getattr(owner, name)

    def scarce(first, *others, **named):
        """Fails on the moments, once the new values have been made."""
        is_moments = first.shape[1:] == (2, 16) if others else first >= 32 * 140
        if is_moments and failures:
            raise failures.pop()
        return allocate(first, *others, **named)

    monkeypatch.setattr(owner, name, scarce)
    with pytest.warns(UserWarning, match="ran out of memory with 10. Gaussians"):
        run.step()
    model = run._train_state.model
    assert {len(model.read(name)) for name in model.table_names()} == {run.num_gaussians}
    assert run.num_gaussians <= run.plan.max_gaussians < 100


def test_running_out_while_a_stall_is_mended_loses_only_the_void_steps(gpu, capture, monkeypatch):
    run, launch = trainer(gpu, capture), step_queue.StepQueue._launch
    failures = [refusal(gpu)]

    def scarce(self, step):
        if step.overflow and failures:
            raise failures.pop()
        launch(self, step)

    monkeypatch.setattr(step_queue.StepQueue, "_launch", scarce)
    assert torch.tensor([run.step(), run.step()]).isnan().tolist() == [True, False]


def test_no_cut_goes_on_for_ever_or_touches_a_densifier_of_ones_own(gpu, capture, monkeypatch):
    built_in, own = trainer(gpu, capture), trainer(gpu, capture, densifier=Densifier())
    fail_steps_past(gpu, monkeypatch, 0)
    with pytest.warns(UserWarning, match="ran out"), pytest.raises(device_memory.OUT_OF_MEMORY):
        built_in.step()
    monkeypatch.delattr(GaussianModel, "shrink")
    with pytest.raises(device_memory.OUT_OF_MEMORY):
        own.step()
