"""Steps that are queued on a GPU ahead of their results."""

import gc
import weakref
from contextlib import ExitStack
from unittest.mock import patch

import pytest
import torch

from splatwise import LearningRates
from splatwise.backends import step_queue
from splatwise.backends.cuda import binning as cuda_binning
from splatwise.backends.step_queue import BATCH, StepQueue
from splatwise.backends.webgpu import binning as webgpu_binning
from splatwise.training import schedules
from splatwise.training.checkpoint import read_header
from splatwise.training.config import TrainConfig
from splatwise.training.losses.surface import ThinSurfaces
from splatwise.training.trainer import Trainer
from tests.harness import assert_close
from tests.training.captures import same_bits
from tests.training.courses import Course, tiny_capture

# Adam would blow up the rounding in the rotations of round Gaussians.
STILL = LearningRates(means=0, quats=0, scales=0, opacities=0, sh0=0)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """Of an odd width, so that a stride's grids differ in size."""
    return tiny_capture(tmp_path_factory.mktemp("capture"), size=(65, 48))


@pytest.fixture(autouse=True)
def _strides(monkeypatch):
    """Even photos as small as these are strided, as real ones are."""
    monkeypatch.setattr(schedules, "_LEAST_SIDE", 32)


def trainer(capture, backend, **settings):
    settings = {"steps": 24, "max_gaussians": 200, "sh_degree": 0} | settings
    return Trainer(capture, TrainConfig(backend=backend, **settings))


def reported(run, late=True):
    reports = []
    model = run.train(reports.append, late=late)
    return model, [(x.step, x.loss, x.gaussians, x.not_finite) for x in reports]


class Enough(Exception):
    pass


@pytest.mark.parametrize("cut_out", [False, True], ids=["scene", "cut-out"])
def test_the_common_step_allocates_nothing_uploads_nothing_and_does_not_wait(
    gpu, capture, monkeypatch, cut_out
):
    run, pairs, seen = trainer(capture, gpu.name, steps=10_000), set(), []  # no round until 285
    if cut_out:
        monkeypatch.setattr(ThinSurfaces, "_FROM", 0)
        run._train_state.parts.losses.append(ThinSurfaces())
    assert run._train_state.parts.schedule.stride(100) == 2

    def watch(report):
        if run.steps_done > (10 if cut_out else 4) * BATCH and not seen:
            seen.extend([run.steps_done, stack.enter_context(gpu.counting())])
            queue = run._train_state.model._held
            collect = queue._fetch

            def noting(count):
                wait = collect(count)
                return lambda: [pairs.add(x.pairs) or x for x in wait()]

            stack.enter_context(patch.object(queue, "_fetch", noting))
        if seen and run.steps_done == seen[0] + 3 * BATCH:
            stack.close()
            raise Enough

    with pytest.raises(Enough), ExitStack() as stack:
        run.train(watch, late=True)
    traffic = seen[1]
    assert len(pairs) > 3
    assert (traffic.allocations, traffic.waits) == (0, 0)
    assert traffic.leads == [1, 1]  # a whole batch was queued behind each that was read
    assert 0 < traffic.crossed <= 3 * BATCH * 40  # the reports


def test_a_photo_goes_up_once_whichever_kind_of_step_reads_it(gpu, capture):
    with gpu.counting() as traffic:
        run = trainer(capture, gpu.name, steps=10_000, exposure=True)
        for _ in capture.views:
            run.step()
    with gpu.counting() as again:
        for _ in capture.views:
            run.step()
    assert traffic.crossed > 10 * 65 * 48 * 3
    assert again.crossed < 10 * 100


@pytest.mark.parametrize("strategy", ["budget", pytest.param("default", marks=pytest.mark.slow)])
def test_no_bit_depends_on_the_capacity_or_on_when_results_are_read(gpu, capture, strategy):
    def outcome(room, late):
        retake = patch.object(StepQueue, "_retake", autospec=True, side_effect=StepQueue._retake)
        with patch.multiple(step_queue, _TIGHT=room, _AMPLE=room), retake as retaken:
            run = trainer(capture, gpu.name, strategy=strategy)
            model, reports = reported(run, late)
        return model, reports, run._train_state.model.read("statistics").cpu(), retaken.call_count

    model, reports, statistics, retaken = outcome(1.0, late=True)
    wanted = outcome(20.0, late=False)
    assert retaken > 2
    assert wanted[3] == 1  # the first step, which finds out how many pairs there are
    assert same_bits(model, wanted[0])
    assert reports == wanted[1]
    assert [step for step, *_ in reports] == [*range(1, 25)]
    assert torch.equal(statistics, wanted[2])


def test_a_step_past_the_limit_of_pairs_is_drawn_in_parts(gpu, capture, monkeypatch):
    monkeypatch.setattr(ThinSurfaces, "_FROM", 0)

    def moments():
        run = trainer(capture, gpu.name, steps=10_000, lr=STILL)
        run._train_state.parts.losses.append(ThinSurfaces())  # in the first step
        losses = torch.tensor([run.step() for _ in range(3)])
        return {"loss": losses, "moments": run._train_state.model.read("moments").cpu()}

    whole = moments()
    for module in (cuda_binning, webgpu_binning):
        monkeypatch.setattr(module, "MAX_PAIRS", 60)
    with patch.object(StepQueue, "_retake", autospec=True, side_effect=StepQueue._retake) as spy:
        assert_close(moments(), whole)
    assert sum(call.args[1].overflow > 60 for call in spy.call_args_list) == 3


def veiled(index, photo):
    """With a fourth channel that takes every value."""
    cover = torch.arange(photo[..., :1].numel()).view_as(photo[..., :1]) * (index + 3) % 256
    return torch.cat([photo * cover // 255, cover], -1).byte()


@pytest.mark.parametrize("masked", [False, True], ids=["alpha", "mask"])
def test_a_queued_step_reads_a_strided_photo_as_the_cpu_does(gpu, capture, masked):
    def moments(backend):
        settings = {"steps": 1000, "sh_degree": 0, "background": "random", "lr": STILL}
        course = Course(capture, veiled, masked, backend=backend, **settings).run(0, 8)
        return {k: x for k, x in course.arrays().items() if k in ("moments", "statistics")}

    assert_close(moments(gpu.name), moments("cpu"))


def test_a_late_callback_has_heard_of_every_step_before_a_checkpoint(gpu, capture, tmp_path):
    run, lags = trainer(capture, gpu.name, steps=10_000, checkpoint_every=20), []
    path = tmp_path / "checkpoint"

    def watch(report):
        if path.exists():
            raise Enough
        lags.append(run.steps_done - report.step)

    with pytest.raises(Enough):
        run.train(watch, checkpoint=path, late=True)
    assert len(lags) == read_header(path).step == 20
    assert BATCH <= max(lags) < 2 * BATCH


def test_a_subclass_still_has_its_own_step_called(capture):
    class Counting(Trainer):
        def step(self):
            losses.append(super().step())
            return losses[-1]

    losses = []
    Counting(capture, TrainConfig(steps=3, backend="cpu")).train()
    assert len(losses) == 3


def test_a_queues_buffers_go_as_soon_as_the_state_is_taken_back(gpu, capture):
    run = trainer(capture, gpu.name)
    run.step()
    model = run._train_state.model
    held = [*map(weakref.ref, (model._held, model._held._arena))]
    gc.disable()
    try:
        assert len(model.state.values) == len(model)
        assert [alive() for alive in held] == [None, None]
    finally:
        gc.enable()


def test_ctrl_c_in_a_wait_takes_no_step_twice(gpu, capture, monkeypatch):
    whole, run = (trainer(capture, gpu.name, steps=10_000) for _ in range(2))
    run.step()
    queue, interrupts = run._train_state.model._held, [KeyboardInterrupt()]
    fetch = queue._fetch

    def interrupted(count):
        wait = fetch(count)

        def once():
            if interrupts:
                raise interrupts.pop()
            return wait()

        return once

    monkeypatch.setattr(queue, "_fetch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run.train()
    for _ in range(run.steps_done + 1):  # the step that was interrupted had been queued
        whole.step()
    assert same_bits(run.splats(), whole.splats())


def test_steps_are_queued_again_some_time_after_one_past_the_limit(gpu, capture, monkeypatch):
    monkeypatch.setattr(step_queue, "_WARY_STEPS", 3)
    run = trainer(capture, gpu.name, steps=10_000)
    run.step()
    queue = run._train_state.model._held
    queue._limit, queue._capacity = 1, 1
    queue._recordings.clear()
    run.step()
    queue._limit, ready = 1000, []
    for _ in range(5):
        run._queue_step()
        ready.append(len(run._backlog.ended()))
    assert (ready[0], ready[-1]) == (1, 0)
