import re

import pytest

from splatwise import available_backends
from splatwise.backends import cpu, cuda
from splatwise.backends.cuda import l1_ssim
from tests.cli.running import splatwise
from tests.emulator import emulating


def findings(capsys):
    return dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()[1:])


def test_every_back_end_is_checked_cuda_too(capsys):
    with emulating():
        assert splatwise("doctor") == 0
        stand_ins = "auto", "reference", "cpu", "webgpu"
        names = [name for name in available_backends() if name not in stand_ins]
    found = findings(capsys)
    found.pop("webgpu", None)  # which says why there is no adapter
    assert list(found) == names
    assert all(re.search(r"\): ok, within \de-0[4-8] ", line) for line in found.values())


def test_a_missing_gpu_is_explained_and_is_no_failure(capsys, monkeypatch):
    monkeypatch.setattr(cuda, "platform", cuda.platform._replace(obstacle=lambda: "no card"))
    assert splatwise("doctor") == 0
    assert findings(capsys)["cuda"] == "not available: no card"


def test_a_card_that_cannot_be_compiled_for_is_explained(capsys):
    with emulating():
        cuda.platform = cuda.platform._replace(refusal=lambda _: "too old")
        assert splatwise("doctor") == 0
    assert findings(capsys)["cuda"] == "cpu (emulated): not available: too old"


def test_missing_cpu_kernels_fail(capsys, monkeypatch):
    monkeypatch.setattr(cpu, "instruction_sets", list)
    with pytest.raises(SystemExit, match="1"):
        splatwise("doctor")
    assert "reinstall" in findings(capsys)["cpu"]


def _broken(*_):
    raise RuntimeError("CUDA reports trouble")


def _slightly_off(launch, image, target, l1_weight, ssim_weight, l1_ssim_loss=l1_ssim.l1_ssim_loss):
    return l1_ssim_loss(launch, image, target, 1.01 * l1_weight, ssim_weight)


@pytest.mark.parametrize(("fault", "says"), [(_broken, "CUDA reports"), (_slightly_off, "differs")])
def test_a_faulty_cuda_back_end_fails(capsys, monkeypatch, fault, says):
    monkeypatch.setattr(l1_ssim, "l1_ssim_loss", fault)
    with emulating(fresh=True), pytest.raises(SystemExit, match="1"):
        splatwise("doctor")
    assert f"FAILED: {says}" in findings(capsys)["cuda"]
