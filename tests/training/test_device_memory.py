"""Planning for a GPU's memory, and running out of it."""

import math
from dataclasses import replace

import pytest
import torch

from splatwise import Densifier, load_capture
from splatwise.backends import step_queue
from splatwise.backends.cuda import binning
from splatwise.backends.cuda.backend import CudaBackend
from splatwise.backends.state import state_bytes
from splatwise.backends.webgpu import DeviceMemoryError
from splatwise.backends.webgpu import binning as webgpu_binning
from splatwise.backends.webgpu.backend import WebGpuBackend
from splatwise.training import device_memory, model, recipes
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
    held, _ = model_and_cameras(degree)
    assert sum(table.nbytes for table in held.state) == len(held) * state_bytes(degree)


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
        splats = run.train()
    assert 100 < len(splats) <= run.plan.max_gaussians <= 130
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
    held = run._train_state.model
    assert {len(held.read(name)) for name in held.table_names()} == {run.num_gaussians}
    assert run.num_gaussians <= run.plan.max_gaussians < 100


@pytest.mark.parametrize("strategy", ["default", "mcmc"])
@pytest.mark.parametrize("gpu", ["cuda"], indirect=True)  # WebGPU's are in the host's memory
def test_running_out_in_a_round_of_gsplats_keeps_the_model(gpu, capture, monkeypatch, strategy):
    run, failures, make = (
        trainer(gpu, capture, strategy=strategy, steps=60),
        [refusal(gpu)],
        model.with_room,
    )

    def scarce(like, shape, cap):
        if shape[1:] == (2, 16) and failures:
            raise failures.pop()
        return make(like, shape, cap)

    monkeypatch.setattr(model, "with_room", scarce)
    with pytest.warns(UserWarning, match="ran out of memory with 101 Gaussians"):
        assert 60 < len(run.train()) <= 81


def test_running_out_while_a_step_is_drawn_in_parts_is_not_silent(gpu, capture, monkeypatch):
    for module in (binning, webgpu_binning):
        monkeypatch.setattr(module, "MAX_PAIRS", 60)
    run = trainer(gpu, capture)
    stepper = type(run._train_state.model.stepper(run._train_state._backend).settled())
    draw = stepper.draw

    def scarce(self, view):
        if self.size > 90:
            raise refusal(gpu)
        return draw(self, view)

    monkeypatch.setattr(stepper, "draw", scarce)
    with pytest.warns(UserWarning, match="ran out of memory with 101 Gaussians"):
        assert run.step() > 0


def test_running_out_between_steps_loses_only_the_void_ones(gpu, capture, monkeypatch):
    run = trainer(gpu, capture)
    run.step()
    queue = run._train_state.model._held
    queue.pairs = queue._capacity = 2  # so that the next step stalls
    queue._recordings.clear()
    run._queue_step()
    with monkeypatch.context() as patches:
        fail_steps_past(gpu, patches, 0)
        assert math.isnan(run._waited()[0].loss)
    assert run.step() > 0


def test_no_cut_goes_on_for_ever_or_touches_a_densifier_of_ones_own(gpu, capture, monkeypatch):
    built_in, own = trainer(gpu, capture), trainer(gpu, capture, densifier=Densifier())
    fail_steps_past(gpu, monkeypatch, 0)
    with pytest.warns(UserWarning, match="ran out"), pytest.raises(device_memory.OUT_OF_MEMORY):
        built_in.step()
    monkeypatch.delattr(GaussianModel, "shrink")
    with pytest.raises(device_memory.OUT_OF_MEMORY):
        own.step()
