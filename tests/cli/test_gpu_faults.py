"""A GPU that cannot be used is found out before any long work, and explained in one line."""

import pytest
from PIL import Image

from splatwise.backends import cuda, webgpu
from splatwise.backends.cuda import l1_ssim
from splatwise.cli import train
from splatwise.training.step import backend_selection
from tests.cli.running import splatwise
from tests.cli.test_doctor import _slightly_off
from tests.emulator import emulating

pytestmark = pytest.mark.filterwarnings("always::splatwise.FallbackWarning")


def _fail(*_):
    raise RuntimeError("NVRTC cannot compile:\nline 1\nline 2")


FAULTS = {
    "NVRTC 13 is missing": {"obstacle": lambda: "NVRTC 13 is missing"},
    "this card is sm_61": {"refusal": lambda _: "this card is sm_61"},
    "its check FAILED: NVRTC cannot compile: line 1 line 2": {"compile": _fail},
    "NVRTC cannot compile: line 1 line 2": {"launcher": _fail},
    "its check FAILED: differs from the reference": {},
}


@pytest.fixture(params=FAULTS)
def fault(request, monkeypatch):
    """A machine whose only GPU is a faulty card. Gives what is to be said of that."""
    monkeypatch.delenv("SPLATWISE_BACKEND", raising=False)
    monkeypatch.setattr(webgpu, "adapters", tuple)
    monkeypatch.setattr(l1_ssim, "l1_ssim_loss", _slightly_off)
    backend_selection._pass_over.cache_clear()
    with emulating(fresh=True):
        cuda.platform = cuda.platform._replace(**FAULTS[request.param])
        yield request.param


def test_a_faulty_cuda_card_is_passed_over_first_with_one_warning(
    fault, capture, tmp_path, monkeypatch, capsys
):
    def posed(*given, real=train._posed_capture):
        before.extend(capsys.readouterr().err.splitlines())
        return real(*given)

    before = []
    monkeypatch.setattr(train, "_posed_capture", posed)
    assert splatwise("train", capture, "-o", tmp_path, "--steps", 2) == 0
    (line,), after = before, capsys.readouterr().err
    assert line.startswith(f"warning: passing over CUDA: {fault}")
    assert "on cpu:" in after
    assert "warning" not in after


def test_a_faulty_cuda_card_that_was_named_is_one_error(
    fault, capture, tmp_path, monkeypatch, capsys
):
    monkeypatch.delattr(train, "_posed_capture")
    assert splatwise("train", capture, "-o", tmp_path, "--backend", "cuda") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert fault in line


@pytest.mark.parametrize("fault", ["this card is sm_61"], indirect=True)
@pytest.mark.parametrize(
    "command",
    [
        ["demo"],
        ["fit-image", "a.png"],
        ["convert", "a.png", "b.ply", "--max-gaussians", 9, "--fine-tune"],
    ],
    ids=lambda command: command[0],
)
def test_the_other_commands_that_train_check_cuda_too(
    fault, command, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPLATWISE_BACKEND", "cuda")
    Image.new("RGB", (8, 8)).save("a.png")
    assert splatwise(*command) == 1
    assert capsys.readouterr().err == f"error: the cuda back end cannot be used: {fault}\n"


def test_a_machine_with_no_cuda_card_hears_nothing_of_it(capture, tmp_path, monkeypatch, capsys):
    no_card = cuda.platform._replace(obstacle=lambda: "no card", devices=dict)
    monkeypatch.setattr(cuda, "platform", no_card)
    backend_selection._pass_over.cache_clear()
    assert splatwise("train", capture, "-o", tmp_path, "--steps", 2) == 0
    assert "CUDA" not in capsys.readouterr().err
