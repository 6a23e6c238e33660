"""`splatwise run`, on small programs in other projects' styles."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.running import splatwise
from tests.compat.test_alias import python

PROGRAMS = Path(__file__).with_name("programs")


def run(*words, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, "-m", "splatwise", "run", *words],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gsplat_style.py", "inria_style.py"])
def test_a_program_learns_unedited(name):
    result = run(PROGRAMS / name)
    assert result.returncode == 0, result.stderr
    first, last = map(float, result.stdout.split())
    assert last < first / 2


@pytest.mark.slow
def test_cuda_means_the_cpu_in_children_too_and_that_is_said_once():
    result = run(PROGRAMS / "cuda_calls.py")
    assert result.stdout == "child 0\n", result.stderr
    assert result.stderr.count('"cuda" means the CPU') == 1


@pytest.mark.parametrize("words", [["echo.py"], ["-m", "echo"]])
def test_the_arguments_and_the_exit_status_are_the_programs(tmp_path, words):
    (tmp_path / "echo.py").write_text(
        "import sys; print(__name__, *sys.argv[1:], 'torch' in sys.modules); sys.exit(7)"
    )
    result = run(*words, "--help", "--version", "a b", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (7, "__main__ --help --version a b False\n")


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    (tmp_path / "empty.py").touch()
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    result = run(tmp_path / "empty.py", PYTHONPATH=paths)
    assert result.stdout.split() == ["mine", "mine"]  # for the command, and for the program


@pytest.mark.slow
def test_cuda_means_the_cpu_though_the_users_sitecustomize_imported_torch(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import torch")
    (tmp_path / "move.py").write_text("import torch; print(torch.ones(1).to('cuda').device)")
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    result = run(tmp_path / "move.py", PYTHONPATH=paths)
    assert result.stdout == "cpu\n", result.stderr


@pytest.mark.parametrize(("word", "message"), [("absent.py", "absent.py"), ("-m", "a module")])
def test_no_program(word, message, capsys):
    assert splatwise("run", word) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_nothing_is_patched_unless_asked():
    result = python(
        "import sys, torch; before = torch.zeros, torch.Tensor.cuda\n"
        "import splatwise, splatwise.compat.hooks, splatwise.compat.no_cuda; splatwise.render\n"
        "assert before == (torch.zeros, torch.Tensor.cuda) and 'gsplat' not in sys.modules\n"
        "assert not any('splatwise.compat' in repr(x) for x in sys.meta_path)\n"
        "splatwise.alias_inria(); splatwise.alias_inria()\n"
        "import fused_ssim; print(fused_ssim.fused_ssim.__module__, torch.zeros is before[0])"
    )
    assert result.stdout == "splatwise.compat.companions True\n", result.stderr


def test_it_is_too_late_once_inrias_package_is_imported():
    result = python(
        "import sys; from splatwise.compat.alias import alias_inria\n"
        "sys.modules['fused_ssim'] = sys; alias_inria()"
    )
    assert "RuntimeError: fused_ssim is already imported" in result.stderr
