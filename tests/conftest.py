"""Fixtures that expand a test over the back ends. A new back end is one more entry in KERNELS."""

import re
from contextlib import contextmanager, nullcontext

import pytest
import torch

import splatwise
from splatwise.backends import webgpu
from tests.emulator import emulating
from tests.harness import REFERENCE, Backend
from tests.support import lacking
from tests.training.gpus import gpu as gpu

CPU = [Backend(name) for name in splatwise.available_backends() if name.startswith("cpu:")]
EMULATED = Backend("cuda", emulated=True)


def _on_hardware(name):
    there = name in splatwise.available_backends()
    return [pytest.param(Backend(name, "cuda"), marks=pytest.mark.gpu)] if there else []


def _on_webgpu(**lowered):
    marks = [pytest.mark.gpu, pytest.mark.slow]
    return pytest.param(Backend("webgpu:0", lowered=tuple(lowered.items())), marks=marks)


# The adapter as it is, and as a far lesser one.
WEBGPU = [_on_webgpu(), _on_webgpu(subgroups=False, words=1 << 15, groups=7)]
_BEYOND_WEBGPU = re.compile(r"2dgs|SURFEL|eval3d|\but\b|ortho|opencv|fisheye|ftheta|rolling")

# Much of the suite compares bits, which on hardware needs the fixed order. The emulator repeats.
ON_TENSORS = [*CPU, *_on_hardware("cuda:ordered"), pytest.param(EMULATED, marks=pytest.mark.slow)]
KERNELS = ON_TENSORS + WEBGPU


def _open_webgpu():
    if obstacle := webgpu.obstacle():
        lacking(f"WebGPU ({obstacle})")
    return webgpu.open_device()


@contextmanager
def on(chosen):
    """Use this back end. It is an error for it to hand any work to another."""
    setting = emulating() if chosen.emulated else nullcontext()
    if chosen.name.startswith("webgpu"):
        setting = _open_webgpu().restricted(**dict(chosen.lowered))
    with setting, splatwise.use_backend(chosen.name):
        yield


def pytest_configure(config):
    config.addinivalue_line("markers", "no_webgpu: needs something that this back end lacks")


def pytest_collection_modifyitems(items):
    """Drop the WebGPU cases that would go to the CPU. tests/backends/webgpu tests the handover."""

    def handed_over(item):
        case = item.name.partition("[")[2]
        lacks = _BEYOND_WEBGPU.search(case) or item.get_closest_marker("no_webgpu")
        return "webgpu:0" in case and lacks

    items[:] = [item for item in items if not handed_over(item)]


def _expanded_over(backends):
    @pytest.fixture(params=backends, ids=str)
    def fixture(request):
        with on(request.param):
            yield request.param

    return fixture


backend = _expanded_over([REFERENCE, *KERNELS])
kernels = _expanded_over(KERNELS)
tensor_kernels = _expanded_over(ON_TENSORS)
cpu = _expanded_over(CPU)
cuda = _expanded_over([*_on_hardware("cuda"), EMULATED])


@pytest.fixture
def device():
    """The best WebGPU adapter, opened."""
    return _open_webgpu()


@pytest.fixture
def set_threads():
    """`torch.set_num_threads`, undone when the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
