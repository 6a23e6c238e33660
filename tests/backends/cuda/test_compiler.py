"""The kernels under NVRTC, which needs no GPU."""

import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, Popen

import pytest

from splatwise import use_backend
from splatwise.backends.cuda import sources
from splatwise.training.step import train_step
from tests.backends.cuda.every_kernel import run_every_kernel
from tests.emulator import emulating
from tests.harness import Backend
from tests.scenes import cloud
from tests.support import require
from tests.training.steps import background, run

ARCHITECTURES = ["sm_75", "sm_80", "sm_90"]
SMALL = sources.entry_point("adam", "StepByGradients", {"count": "int64", "values": "Pointer"})


@pytest.fixture(scope="module")
def compiler():
    return require("splatwise.backends.cuda.compiler")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "splatwise" / "cuda"


def on_cuda(name, step, **settings):
    with use_backend(name):
        run(step, degree=3, modules=lambda: [background()], **settings)


def launched_by(job):
    """The source of each kernel that a job launches, by its C++ name."""
    with emulating(fresh=True) as emulator:
        job()
    return emulator.sources


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_cuda_kernel_compiles(compiler, architecture):
    kernels = launched_by(run_every_kernel)
    shipped = {
        re.findall(r"^struct (\w+)", before, re.MULTILINE)[-1]
        for header in (sources.KERNELS / "cuda").glob("*.h")
        for before in header.read_text().split("void run() const")[:-1]
    }
    assert {name.partition("<")[0] for name in kernels} == shipped
    for name, source in kernels.items():
        code, log = compiler.build(source, architecture)
        assert (code[:4], log) == (b"\x7fELF", ""), name


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["cuda", pytest.param("cuda:ordered", marks=pytest.mark.slow)])
def test_four_blocks_of_the_rgb_backward_kernel_fit_an_sm(compiler, name, architecture):
    kernels = launched_by(lambda: Backend(name).render(cloud(10)))
    (source,) = (source for name, source in kernels.items() if name.startswith("BlendBackward"))
    _, log = compiler.build(source, architecture, "--ptxas-options=-v", "--no-cache")
    assert int(re.search(r"Used (\d+) registers", log)[1]) <= 64
    assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in log


def test_four_blocks_of_the_trainers_backward_kernel_fit_an_sm_86(compiler):
    kernels = launched_by(lambda: on_cuda("cuda:ordered", train_step, steps=1))
    for name, source in kernels.items():
        _, log = compiler.build(source, "sm_86", "--ptxas-options=-v", "--no-cache")
        assert "0 bytes stack frame, 0 bytes spill stores" in log, name  # arguments stay in place
        if name.startswith("BlendBackward<Conic<true>"):
            registers, shared = re.search(r"Used (\d+) registers.* (\d+) bytes smem", log).groups()
    assert int(registers) <= 64
    assert 4 * (int(shared) + 1024) <= 100 * 1024  # the driver keeps 1 KiB of each block's


def test_an_unknown_argument_is_refused_by_name(compiler):
    with pytest.raises(RuntimeError, match='has no member "colour"'):
        compiler.build(sources.entry_point("adam", "StepByGradients", {"colour": "float"}), "sm_80")


def test_an_architecture_that_nvrtc_lacks_is_named(compiler):
    with pytest.raises(RuntimeError, match="cannot compile for sm_12 "):
        compiler.build(SMALL, "sm_12")


def test_code_is_compiled_once_for_each_architecture(compiler, cache, monkeypatch):
    first, other = compiler.compiled(SMALL, "sm_80"), compiler.compiled(SMALL, "sm_90")
    monkeypatch.delattr(compiler, "build")
    assert compiler.compiled(SMALL, "sm_80") == first != other
    assert len(list(cache.iterdir())) == 2


@pytest.mark.slow
def test_processes_that_miss_at_once_leave_one_whole_file(compiler, cache):
    script = f"""
import sys
from splatwise.backends.cuda.compiler import compiled
print(flush=True), input()
sys.stdout.buffer.write(compiled({SMALL!r}, "sm_80"))
"""
    racers = [Popen([sys.executable, "-c", script], stdin=PIPE, stdout=PIPE) for _ in range(3)]
    assert all(racer.stdout.readline() for racer in racers)
    with ThreadPoolExecutor(3) as pool:
        results = set(pool.map(lambda racer: racer.communicate(b"\n")[0], racers))
    assert [path.read_bytes() for path in cache.iterdir()] == list(results)


def test_a_cache_that_cannot_be_written_only_warns(compiler, cache, monkeypatch):
    cache.parent.write_text("in the way")
    with pytest.warns(UserWarning, match="XDG_CACHE_HOME"):
        compiler.compile_all([SMALL], "sm_80")
    monkeypatch.delattr(compiler, "build")
    assert compiler.compiled(SMALL, "sm_80").startswith(b"\x7fELF")


def test_lone_misses_say_once_that_they_compile(compiler, cache, capsys):
    for source in (SMALL, SMALL + "\n", SMALL):
        compiler.compiled(source, "sm_80")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Compiling CUDA kernels for sm_80")
    assert str(cache) in line


def test_missing_kernels_are_compiled_at_once_with_progress(compiler, cache, monkeypatch, capsys):
    compiler.compiled(SMALL, "sm_80")
    both, build = threading.Barrier(2, timeout=60), compiler.build
    monkeypatch.setattr(compiler, "build", lambda *given: [both.wait(), build(*given)][1])
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    programs = [SMALL, SMALL + "\n", SMALL + "\n\n", SMALL + "\n"]
    compiler.compile_all(programs, "sm_80")
    assert "Compiling 2/2" in capsys.readouterr().err
    assert len(list(cache.iterdir())) == 3

    compiler._announce.cache_clear()
    compiler.compile_all(programs, "sm_80")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("edited", "matters"), [("math/number.h", True), ("math/ssim.h", False)])
def test_the_key_follows_the_headers_that_are_included(monkeypatch, edited, matters):
    before, read = sources.digest(SMALL, []), sources._header
    monkeypatch.setattr(sources, "_header", lambda name: read(name) + "\n" * (name == edited))
    assert (sources.digest(SMALL, []) != before) == matters
    assert sources.digest(SMALL, ["--ftz=false"]) != sources.digest(SMALL, [])
