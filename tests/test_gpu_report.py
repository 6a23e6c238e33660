"""`make check-gpu`."""

import os

import pytest

from benchmarks import devices, gpu
from splatwise.backends import cuda
from splatwise.backends.families import FAMILIES
from tests.emulator import emulating


def without(monkeypatch, *kinds):
    for kind in kinds:
        monkeypatch.setitem(FAMILIES, kind, FAMILIES[kind]._replace(obstacle=lambda: "no card"))


def test_the_gpu_check_says_why_it_cannot_run(monkeypatch):
    without(monkeypatch, "cuda", "webgpu")
    with pytest.raises(SystemExit, match=r"(?s)torch \d.*- No cuda: no card\n- No webgpu: no card"):
        gpu.main()


@pytest.mark.slow
def test_the_report_has_a_line_for_each_cuda_card_and_outlives_a_faulty_one(monkeypatch, capsys):
    def launcher(_):
        if emulator.selected == 0:
            raise RuntimeError("CUDA reports\nCUDA_ERROR_ECC_UNCORRECTABLE")
        return emulator

    without(monkeypatch, "webgpu")
    for module in (gpu, devices):  # the emulator is this process's
        monkeypatch.setattr(module, "apart", lambda job, *given: job(*given))
    monkeypatch.setattr(gpu, "event_seconds", lambda job: [job(), 0.001][1])
    monkeypatch.setattr(gpu, "run_suite", lambda: (0, ["3 passed"]))
    monkeypatch.setattr(gpu, "beside", lambda *_: iter([["Mode"]]))
    with emulating(cards=2) as emulator:
        cuda.platform = cuda.platform._replace(launcher=launcher)
        with pytest.raises(SystemExit, match="1"):
            gpu.main((0.0002,), (32, 18), steps=10, photo_size=(32, 24))

    report = capsys.readouterr().out
    rows = [line.strip("| ").split(" | ") for line in report.splitlines() if line.startswith("| c")]
    cpu, faulty, sound = rows
    assert faulty[1:] == ["FAILED: CUDA reports CUDA_ERROR_ECC_UNCORRECTABLE", "not run"]
    assert sound[0] == "cuda:ordered (card 1, emulated)"
    assert sound[1].startswith("ok, within")
    assert float(sound[2]) == pytest.approx(float(cpu[2]), abs=0.05)
    assert "3 passed" in report
    assert report.index("at 32x18, cuda:ordered (card 1") < report.index("| folding, fixed order |")


@pytest.mark.slow
def test_a_device_that_takes_its_process_down_is_a_failure_like_any_other():
    with pytest.raises(RuntimeError, match="its process crashed"):
        devices.apart(os._exit, 134)


@pytest.mark.slow
def test_the_suite_is_summed_up_with_its_failures(tmp_path):
    tests = "import pytest\npytestmark = pytest.mark.gpu\ndef test_a(): 1 / 0\ndef test_b(): pass\n"
    (tmp_path / "test_two.py").write_text(tests)
    status, (failure, totals) = gpu.run_suite(str(tmp_path))
    assert status == 1
    assert failure.startswith("FAILED")
    assert "::test_a" in failure
    assert totals.startswith("1 failed, 1 passed")
