"""Training on the WebGPU back end, and the automatic choice of a back end."""

from dataclasses import replace

import pytest
import torch

from splatwise import FallbackWarning, load_capture
from splatwise.backends import cuda, webgpu
from splatwise.backends.interface import Feature
from splatwise.backends.webgpu import l1_ssim, step_queue
from splatwise.training import state
from splatwise.training.checkpoint import CHECKPOINT, read_header
from splatwise.training.config import TrainConfig
from splatwise.training.step import backend_selection
from splatwise.training.trainer import Trainer
from tests.cli.running import splatwise
from tests.emulator import emulating
from tests.harness import assert_close
from tests.support import require
from tests.training.captures import same_bits, save_tiny_capture
from tests.training.courses import Course

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("device")]
RUN = {"steps": 40, "max_gaussians": 200, "sh_degree": 0, "eval": True, "backend": "webgpu"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_capture(tmp_path_factory.mktemp("capture"))


def trainer(folder, resume=None, **settings):
    return Trainer(load_capture(folder), TrainConfig(**RUN | settings), resume=resume)


def veiled(index, photo):
    """With a fourth channel that takes every value."""
    cover = torch.arange(photo[..., :1].numel()).view_as(photo[..., :1]) * (index + 3) % 256
    return torch.cat([photo * cover // 255, cover], -1).byte()


@pytest.mark.parametrize(
    ("alter", "settings"),
    [
        (lambda index, photo: photo, {"exposure": True, "background": (0.9, 0.2, 0.5)}),
        (veiled, {}),
        (veiled, {"exposure": True, "background": "random"}),
        (veiled, {"exposure": True, "background": "random", "masked": True}),
    ],
    ids=["exposure", "alpha", "alpha with exposure", "mask with exposure"],
)
@pytest.mark.parametrize("words", [None, 3 * 32 * 24], ids=["whole", "in parts"])
def test_webgpu_reads_8_bit_photos_as_the_cpu_does(device, folder, alter, settings, words):
    def moments(backend):
        settings_here = RUN | {"backend": backend, "eval": False} | settings
        course = Course(load_capture(folder), alter, **settings_here)
        if settings.get("exposure"):
            gains = dict(course.train_state.arrays())["exposure_values"]
            gains += torch.linspace(-0.3, 0.3, gains.numel()).view_as(gains)
        loss = torch.tensor(course.train_state.step(0, course.photos(0)).loss)
        kept = {k: x for k, x in course.arrays().items() if k.endswith(("moments", "statistics"))}
        return kept | {"loss": loss}

    with device.restricted(words=words or device.limits.words):
        assert_close(moments("webgpu"), moments("cpu"))


def test_with_exposure_only_scalars_come_back_from_webgpu(device, folder):
    run = trainer(folder, steps=1000, exposure=True)  # the first round is at step 28
    for _ in range(run.plan.views):
        run.step()
    up, down = device.uploaded, device.downloaded
    for _ in range(10):
        run.step()
    assert device.uploaded == up
    assert device.downloaded - down == 10 * 4 * 10

    run.splats()  # looking does not send the model home
    run.step()
    assert device.uploaded == up


def test_photos_past_the_webgpu_budget_are_sent_each_time(device, folder, monkeypatch):
    kept = trainer(folder, steps=12).train()
    monkeypatch.setattr(webgpu.load().photos, "budget", 0)
    assert same_bits(trainer(folder, steps=12).train(), kept)


def test_two_webgpu_runs_write_identical_files(folder, tmp_path, capsys):
    flags = "--steps", 20, "--max-gaussians", 200, "--sh-degree", 0, "--backend", "webgpu"
    for name in "ab":
        assert splatwise("train", folder, "-o", tmp_path / name, *flags) == 0
    assert "on webgpu:0 (" in " ".join("".join(capsys.readouterr()).split())
    assert (tmp_path / "a/splats.ply").read_bytes() == (tmp_path / "b/splats.ply").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"sh_degree": 3},
        {"strategy": "default", "exposure": True, "background": "random"},
        {"strategy": "mcmc", "antialiased": True},
        {"batch_size": 2, "refine_poses": True, "steps": 20},
    ],
    ids=str,
)
def test_a_short_webgpu_run_scores_as_on_the_cpu(folder, settings):
    runs = [trainer(folder, **settings, backend=name) for name in ("webgpu", "cpu")]
    before = runs[1].evaluate()["psnr"]
    got, want = (run.score(run.train())["psnr"] for run in runs)
    assert got > before
    assert got - before == pytest.approx(want - before, rel=0.05)


@pytest.mark.parametrize(("first", "other"), [("webgpu", "cpu"), ("cpu", "webgpu")])
def test_a_checkpoint_resumes_on_webgpu_and_on_the_cpu(folder, tmp_path, first, other):
    whole = trainer(folder, backend=first, steps=16)
    for _ in range(5):
        whole.step()
    whole.save(tmp_path / CHECKPOINT)
    same, moved = (
        trainer(folder, tmp_path / CHECKPOINT, backend=x, steps=16) for x in (first, other)
    )
    assert same_bits(same.train(), whole.train())
    assert whole.score(moved.train())["psnr"] == pytest.approx(whole.evaluate()["psnr"], abs=0.05)


def test_a_run_that_would_outgrow_the_webgpu_limits_takes_the_cpu_from_the_start(device, folder):
    with device.restricted(words=3 * 32 * 24):
        assert "on webgpu:0" in trainer(folder, max_gaussians=200).describe()
        with pytest.warns(FallbackWarning, match="400 Gaussians .* past the limits of webgpu:0"):
            assert "on cpu:" in trainer(folder, max_gaussians=400).describe()


def test_a_recipe_with_no_budget_grows_as_far_as_the_device_allows(device, folder):
    with device.restricted(words=3 * 32 * 24):
        run = trainer(folder, strategy="default", max_gaussians=None)
        assert "on webgpu:0" in run.describe()
        assert 200 <= run.plan.max_gaussians < 400


def test_2dgs_on_webgpu_goes_to_the_cpu_with_one_warning(folder):
    with pytest.warns(FallbackWarning, match="lacks 2DGS") as caught:
        got = trainer(folder, model="2dgs", steps=3).train()
    assert len(caught) == 1
    assert same_bits(got, trainer(folder, model="2dgs", steps=3, backend="cpu").train())


def _lose(device, monkeypatch):
    device._device.destroy()


def _exhaust(device, monkeypatch):
    def refuse(**_):
        raise require("wgpu").GPUOutOfMemoryError("Not enough memory left.")

    monkeypatch.setattr(device._device, "create_buffer", refuse)


@pytest.mark.parametrize(("fault", "says"), [(_lose, "was lost"), (_exhaust, "is out of memory")])
def test_a_failing_webgpu_device_is_reported_and_the_checkpoint_is_whole(
    device, folder, tmp_path, monkeypatch, capsys, fault, says
):
    doomed, step = webgpu.Device(device.adapter), state.TrainState.step
    monkeypatch.setattr(webgpu, "open_device", lambda _: doomed)

    def failing(self, number, photos):
        if number == 3:
            fault(doomed, monkeypatch)
        return step(self, number, photos)

    flags = "train", folder, "-o", tmp_path, "--steps", 5, "--sh-degree", 0, "--checkpoint-every", 2
    with monkeypatch.context() as patches:
        patches.setattr(state.TrainState, "step", failing)
        assert splatwise(*flags, "--backend", "webgpu") == 1
    error = capsys.readouterr().err
    assert f"error: the WebGPU device {device.adapter.name} {says}" in error
    assert "--resume goes on from" in error
    assert read_header(tmp_path / CHECKPOINT).step == 2
    assert splatwise(*flags, "--backend", "cpu", "--resume") == 0


@pytest.fixture
def machine(device, monkeypatch):
    """One without CUDA, whose adapter is hardware or software as the test says."""
    monkeypatch.delenv("SPLATWISE_BACKEND", raising=False)
    no_card = cuda.platform._replace(obstacle=lambda: "no card", devices=dict)
    monkeypatch.setattr(cuda, "platform", no_card)
    monkeypatch.setattr(backend_selection, "_verdicts", {})
    backend_selection._pass_over.cache_clear()
    return lambda **kind: monkeypatch.setattr(
        webgpu, "adapters", lambda: (replace(device.adapter, **kind),)
    )


def chosen(folder, **settings):
    return trainer(folder, backend=None, **settings).describe()


def test_a_software_webgpu_adapter_is_never_the_automatic_choice(machine, folder):
    machine(software=True)
    assert "on cpu:" in chosen(folder)


def test_the_automatic_choice_is_cuda_and_then_hardware_webgpu(machine, folder):
    machine(software=False)
    assert "on webgpu:0 (" in chosen(folder)
    assert "on cpu:" in chosen(folder, model="2dgs")
    assert "on webgpu:0" in chosen(folder, refine_poses=True, batch_size=2)

    shared = backend_selection.Workload([Feature.RANKS])
    assert backend_selection.choose_backend(None, shared) == "auto"

    with emulating():
        assert backend_selection.choose_backend(None) == "cuda:ordered"
        cuda.platform = cuda.platform._replace(refusal=lambda _: "too old")
        with pytest.warns(FallbackWarning, match="passing over CUDA: too old"):
            assert "on webgpu:0 (" in chosen(folder)


def _wrong_loss(monkeypatch, l1_ssim_loss=l1_ssim.l1_ssim_loss):
    monkeypatch.setattr(l1_ssim, "l1_ssim_loss", lambda *x: l1_ssim_loss(*x[:3], 1.01 * x[3], x[4]))


def _wrong_step(monkeypatch, arguments=step_queue.update_arguments):
    monkeypatch.setattr(step_queue, "update_arguments", lambda x: arguments(replace(x, beta1=0.8)))


@pytest.mark.parametrize("fault", [_wrong_loss, _wrong_step])
def test_a_webgpu_adapter_that_fails_its_check_is_passed_over(machine, folder, monkeypatch, fault):
    machine(software=False)
    fault(monkeypatch)
    with pytest.warns(FallbackWarning, match="passing over the WebGPU adapter .* differs"):
        assert "on cpu:" in chosen(folder)
