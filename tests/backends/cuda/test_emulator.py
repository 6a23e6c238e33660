"""The emulator catches what it is there to catch, and the kernels are clean under it."""

import ctypes
import os
import subprocess
import sys

import pytest
import torch

from tests.emulator import BUILDS, COMPILER, Emulator

PROGRAM = """\
#include "cuda/reduce.h"
namespace splatwise {
struct Arguments { float* out; };
struct Cells { float at[kThreads]; };
SW_KERNEL(kThreads, 1) entry(const Arguments given) {
  float* out = given.out;
  const int thread = thread_id();
  %s
}
}
"""
NEIGHBOURS = """
  Cells& cells = shared<Cells>();
  cells.at[thread] = thread;
  %s;
  out[thread] = cells.at[thread ^ %d];
"""


def run(body, size=256, seed=0):
    emulator, out = Emulator(torch.device("cpu")), torch.zeros(size)
    emulator.seed, arguments = seed, ctypes.c_void_p(out.data_ptr())
    emulator.load(PROGRAM % body, "Test")(1, ctypes.addressof(arguments))
    return out


@pytest.mark.parametrize(
    "body",
    [
        "if (thread != 70) sync_block();",
        "if (thread >= 32) sync_block();",
        "if (thread < 32) sync_block();\n else sync_block();",
        "if (thread % 32 < 31) shuffle_xor(1.0f, 1);",
        "if (thread % 2) ballot(true);\n else ballot(false);",
    ],
)
def test_a_cuda_meeting_that_some_threads_miss_fails(body):
    with pytest.raises(RuntimeError, match=r"in block 0, thread \d+ .*, but thread \d+ "):
        run(body)
    assert run("out[thread] = sync_block_and(thread < 256) + sync_block_and(thread);").eq(1).all()


@pytest.mark.parametrize(
    ("wait", "distance", "safe"),
    [
        ("sync_block()", 32, True),
        ("sync_warp()", 32, False),
        ("sync_warp()", 1, True),
        ("", 1, False),
    ],
)
def test_a_cuda_race_shows(wait, distance, safe):
    results = [run(NEIGHBOURS % (wait, distance), seed=seed) for seed in (0, 1)]
    want = (torch.arange(256) ^ distance).float()
    assert [torch.equal(got, want) for got in results] == [safe, safe]
    assert torch.equal(*(got.isnan() for got in results)) == safe  # the order follows the seed


def test_the_cuda_reduce_scatter_sums_any_number_of_values():
    counts = [*range(1, 34), 70]
    body = """
      if (thread >= 32) return;
      auto sum = [&](auto values, int count) {
        for (int i = 0; i < count; ++i) values[i] = thread * thread + 1000 * i;
        reduce_scatter(values).write([&](int i, float total) { out[100 * count + i] += total; });
      };
    """ + "".join(f"sum(Floats<{count}>(), {count});" for count in counts)
    want = torch.zeros(71, 100)
    for count in counts:
        want[count, :count] = sum(lane**2 for lane in range(32)) + 32_000 * torch.arange(count)
    assert torch.equal(run(body, 7100).view(71, 100), want)


def under_address_sanitizer(*arguments):
    libraries = [
        subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=os.environ | settings, cwd=BUILDS.parents[1], capture_output=True, text=True
    )


sanitized = pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's libasan")


@pytest.mark.slow
@sanitized
def test_address_sanitizer_sees_a_cuda_kernel_overrun():
    script = "from tests.backends.cuda.test_emulator import run; run('out[thread] = 1;', 255)"
    assert "heap-buffer-overflow" in under_address_sanitizer("-c", script).stderr


@pytest.mark.slow
@sanitized
def test_the_cuda_kernels_are_clean_under_address_sanitizer():
    """Every kernel, and the inputs that are likeliest to take one out of bounds."""
    inputs = "nothing_to_draw or cannot_be_drawn or hard_scenes or golden or test_any_ or in_parts"
    chosen = f"every_kernel or emulated and ({inputs})"
    done = under_address_sanitizer("-m", "pytest", "-qxs", "-p", "no:cacheprovider", "-k", chosen)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    assert "WARNING: ASan" not in done.stderr  # about stacks that it was not told of
