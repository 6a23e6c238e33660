"""The default densifier on a model that stays on a GPU, against itself on the CPU."""

from dataclasses import replace

import pytest
import torch

from splatwise import TrainConfig, Trainer
from splatwise.backends.state import State
from splatwise.backends.webgpu import DeviceError, densification, ordering
from splatwise.backends.webgpu.tensors import upload
from splatwise.core.morton import morton_order
from splatwise.training.background.air import haze
from splatwise.training.densify.floaters import FreeSpace
from tests.emulator import emulating
from tests.emulator.memory import DEVICE, separate_memory
from tests.training.background.scenes import clouds, photographed
from tests.training.captures import same_bits
from tests.training.densify.scenes import COUNT, ROUND, Scene

LESSER = {"words": 1 << 15, "groups": 3, "subgroups": False}  # pages of 341 Gaussians


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    sky = Scene.under_a_sky(tmp_path_factory.mktemp("sky"))
    return {"sky": sky, "no sky": replace(sky, sky=None), "survey": Scene.survey()}


def tables(model):
    return {name: model.read(name).cpu().clone() for name in model.table_names()}


def after_round(scene, backend="cpu", revision=2, most=2 * COUNT, step=ROUND, **kind):
    model = scene.model(backend, **kind)
    scene.densifier(revision, most).after_step(model, step)
    return tables(model)


def assert_same_gaussians(got, want):
    """Only `values` are worked out. The rest are copies, and tell which Gaussian a row was."""
    torch.testing.assert_close(got["values"], want["values"])
    for name in want.keys() - {"values"}:
        assert torch.equal(got[name], want[name]), name


def test_the_scenes_give_every_rule_something_to_do(scenes):
    scene = scenes["sky"]
    model = scene.model()
    assert 10 < haze(model, scene.sky).sum() < COUNT / 2
    assert (~scene.sky.in_scene(model["means"])).sum() > 10
    for name, scene in scenes.items():
        model, densifier = scene.model(), scene.densifier()
        assert densifier._sightlines.is_survey == (name == "survey")
        assert FreeSpace(scene.cameras, scene.points).floaters(model["means"]).sum() > 10
        before = model["scales"].clone()
        densifier._limit_sizes(model)
        assert (model["scales"] < before).any(1).sum() > 10
        densifier.after_step(model, ROUND)
        assert 100 < (model.state.moments == 0).all(dim=(1, 2)).sum() < len(model)


@pytest.mark.gpu
@pytest.mark.parametrize("lowered", [{}, LESSER], ids=["whole", "in pages"])
@pytest.mark.parametrize("revision", [1, 2])
@pytest.mark.parametrize("name", ["sky", "no sky", "survey"])
def test_a_webgpu_round_is_the_cpus(device, scenes, name, revision, lowered):
    with device.restricted(**lowered):
        got = after_round(scenes[name], "webgpu", revision)
    assert_same_gaussians(got, after_round(scenes[name], "cpu", revision))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [
        {"faint": True},
        {"most": 10},
        {"most": 100 * COUNT},
        {"count": 1},
        {"degree": 0},
        {"degree": 4},
        {"step": 99},
        {"attributes": {"label": torch.arange(COUNT).float()}},
    ],
    ids=[
        *("all faint", "over budget", "far under budget", "one Gaussian"),
        *("no harmonics", "most harmonics", "after the rounds", "attributes"),
    ],
)
def test_so_is_an_unusual_webgpu_round(device, scenes, case):
    with device.restricted(**LESSER):
        got = after_round(scenes["survey"], "webgpu", **case)
    assert_same_gaussians(got, after_round(scenes["survey"], **case))


@pytest.mark.gpu
def test_webgpu_decides_alike_far_from_the_origin(device):
    scene = Scene.survey(east=30_000.0)  # where float32 holds a square to within 32
    assert_same_gaussians(after_round(scene, "webgpu"), after_round(scene))


@pytest.mark.gpu
def test_many_cameras_make_shorter_webgpu_submissions_and_the_same_bits(
    device, scenes, monkeypatch
):
    whole = after_round(scenes["survey"], "webgpu")
    lanes, run = [], device.run

    def noting(kernel, groups, **given):
        lanes.extend([given["end"] - given["start"]] if "cameras" in given else [])
        run(kernel, groups, **given)

    monkeypatch.setattr(device, "run", noting)
    monkeypatch.setattr(densification, "_MOST_PAIRS", 100 * len(scenes["survey"].cameras))
    parts = after_round(scenes["survey"], "webgpu")
    assert max(lanes) == 100
    assert all(torch.equal(parts[name], whole[name]) for name in whole)


@pytest.mark.gpu
def test_webgpu_sorts_by_all_the_bits_of_a_morton_code(device):
    generator = torch.Generator().manual_seed(0)
    spreads = torch.tensor([1e-3, 1, 300]).repeat(1000)[:, None]  # the least is about a cell
    points = spreads * torch.randn(3000, 4, generator=generator)
    order = ordering.morton_order(device, upload(device, points))
    assert device.download(order, "i4").tolist() == morton_order(points[:, :3]).tolist()


@pytest.mark.gpu
def test_a_webgpu_round_that_runs_out_of_memory_changes_nothing(device, scenes, monkeypatch):
    def exhausted(words, empty=device.empty):
        if len(taken) == allowed:
            raise DeviceError("out of memory")
        taken.append(words)
        return empty(words)

    with device.restricted(**LESSER):
        model, densifier = scenes["sky"].model("webgpu"), scenes["sky"].densifier(revision=1)
        before, taken, allowed = tables(model), [], None
        rehearsed = scenes["sky"].model("webgpu")
        monkeypatch.setattr(device, "empty", exhausted)
        scenes["sky"].densifier(revision=1).after_step(rehearsed, ROUND)

        taken, allowed = [], len(taken) - 1  # the last buffer of the last page
        with pytest.raises(DeviceError):
            densifier.after_step(model, ROUND)
        assert all(torch.equal(model.read(name), before[name]) for name in State._fields)

        allowed = None
        densifier.after_step(model, ROUND)
        assert all(torch.equal(model.read(name), rehearsed.read(name)) for name in State._fields)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["sky", "survey"])
def test_one_number_crosses_in_a_webgpu_round(device, scenes, name):
    model, densifier = scenes[name].model("webgpu"), scenes[name].densifier()
    densifier.after_step(model, ROUND - 20)  # which sends the cameras and the sky
    before = len(model), device.uploaded, device.downloaded
    densifier.after_step(model, ROUND)
    assert len(model) != before[0]
    assert (device.uploaded, device.downloaded) == (before[1], before[2] + 4)


@pytest.mark.gpu
@pytest.mark.slow
def test_a_webgpu_run_under_a_sky_keeps_its_model_and_resumes_to_the_same_bits(device, tmp_path):
    capture = photographed(tmp_path, clouds(), size=(48, 36), seeds=20)
    with device.restricted(**LESSER):
        trainer = Trainer(capture, TrainConfig(steps=60, backend="webgpu"))
        for _ in range(len(capture.views)):
            trainer.step()
        trainer.save(tmp_path / "state.npz")
        model = trainer._train_state.model
        held, count = model.held(), len(model)
        splats = trainer.train()
        assert model.held() is held
        assert len(held.pages) > 1
        assert len(splats) > count
        assert same_bits(splats, Trainer(capture, resume=tmp_path / "state.npz").train())


@pytest.mark.parametrize(("name", "waits"), [("sky", 8), ("survey", 6)])
def test_a_cuda_round_is_the_cpus_and_waits_only_for_a_few_numbers(scenes, name, waits):
    def two_rounds(model):
        densifier = scenes[name].densifier()
        densifier.after_step(model, ROUND - 20)  # which sends the cameras and the sky
        memory.crossed, memory.waits = 0, []
        densifier.after_step(model, ROUND)
        return memory.crossed, [*memory.waits], tables(model)

    with separate_memory() as memory, emulating(device=DEVICE):
        crossed, waited, got = two_rounds(scenes[name].model("cuda", DEVICE))
    assert crossed == 0
    assert set(waited) == {"nonzero", "index", "_local_scalar_dense"}  # each for one number
    assert len(waited) == waits
    assert_same_gaussians(got, two_rounds(scenes[name].model())[2])
