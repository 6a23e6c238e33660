"""The profile reaches into the back ends, so it has to be kept in step with them."""

import sys

import pytest

import splatwise
from benchmarks import gpu, scale, scenes, stages, step
from splatwise.core.memory import BYTES_PER_GAUSSIAN
from tests.emulator import emulating
from tests.scenes import cloud
from tests.support import require
from tests.training.captures import save_tiny_capture


def test_the_profile_runs_every_stage_forward_and_backward():
    runs = []
    cull, *others, whole = stages.profile(cloud(sh_degree=3), lambda job: runs.append(job()) or 1.0)
    assert (cull, others, whole) == ([1.0], [[1.0, 1.0]] * 4, [1.0])
    assert len(runs) == 10


def test_every_mode_of_the_step_is_raced(tmp_path):
    capture = splatwise.load_capture(save_tiny_capture(tmp_path))
    runs = step.runs_of(capture, splatwise.TrainConfig(steps=40, max_gaussians=300), tmp_path)
    _, *rows = step.race(runs)
    assert [row[0] for row in rows] == [*runs]
    assert {run.steps_done for run in runs.values()} == {40}


@pytest.mark.slow
def test_the_cuda_tables_fill_under_emulation():
    def timer(job):
        job()
        return 0.001

    scene = scenes.surfaces(200, (32, 18))
    with emulating():
        heading, *variants = gpu.variants(scene, timer)
        with splatwise.use_backend("cuda"):
            _, *modes = gpu.beside(splatwise, scene, timer)
    assert [row[heading.index("composite")] for row in variants] == ["1.00 + 1.00"] * 5
    assert modes == [[mode, "1.00", "1.00", "1.00", *["0e+00"] * 7] for mode in gpu.MODES]


@pytest.mark.slow
def test_the_webgpu_tables_fill_and_the_baseline_is_right(device):
    results = []

    def timer(job):
        results.append(job())
        return 0.001

    (_, _, *shipped), (_, *steps) = gpu.webgpu_tables(scenes.surfaces(200, (40, 18)), timer=timer)
    assert shipped
    assert all(float(row[-1]) < 1e-5 for row in shipped)
    assert [row[1] for row in steps] == ["1.0", "1.0"]
    assert results[-2] == pytest.approx(results[-1], rel=1e-4)  # losses, so each step has ended


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_training_holds_no_more_for_a_gaussian_than_the_plan_allows(monkeypatch):
    # Or glibc keeps freed blocks of up to 32 MB, which at this size add up to 50 MB by chance.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")
    count = 300_000
    figures = scale.measure(scale.Case(count, pixels=64 * 48, photos=10))
    del figures["Score a photo"]  # a whole render's buffers
    fixed = 30e6  # code that is loaded late
    assert max(peak for _, peak in figures.values()) < fixed + count * BYTES_PER_GAUSSIAN
    assert figures["Step"][1] > count * 788


@pytest.mark.slow
def test_a_walk_is_posed_close_to_the_truth(capsys):
    for module in ("av", "pycolmap"):
        require(module)
    require("benchmarks.poses").main((16,))
    frames, posed, *_, cm, degrees = capsys.readouterr().out.splitlines()[-1].strip("|").split("|")
    assert int(posed) >= int(frames)
    assert float(cm) < 3
    assert float(degrees) < 0.5
