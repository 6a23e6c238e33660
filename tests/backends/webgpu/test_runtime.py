import gc
import os
import subprocess
import sys

import numpy as np
import pytest

from splatwise.backends.webgpu import DeviceError, adapters, find_adapter, kernel
from splatwise.core import rules
from splatwise.core.errors import InputError

pytestmark = pytest.mark.gpu

AFFINE = """
struct Params {
  count: u32,  // a comment: with a colon
  terms: vec2f,
  more: array<vec4f, 2>,
}
var<storage, read> source: array<f32>;
var<storage, read> extra: array<f32>;
var<storage, read_write> result: array<f32>;

@compute @workgroup_size(WIDTH)
fn affine(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let i = group_index(id) * WIDTH + lane;
  if i >= params.count { return; }
  result[i] = params.terms.x * source[i] + params.terms.y + params.more[1].y * MAX_SIGMAS;
#if extra
  result[i] += extra[i];
#endif
}
"""


@pytest.fixture(scope="module")
def affine(tmp_path_factory):
    path = tmp_path_factory.mktemp("shaders") / "affine.wgsl"
    path.write_text(AFFINE)
    return kernel(path, "affine", WIDTH=4)


def test_importing_leaves_webgpu_asleep():
    code = (
        "import sys, splatwise.backends.webgpu, splatwise.training.run.folder; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" in loaded
    assert "wgpu" not in loaded


@pytest.mark.parametrize("groups", [65535, 1])
def test_webgpu_kernels_take_arguments_by_name(device, affine, groups):
    x = np.arange(999, dtype=np.float32)
    source, first, second = device.upload(x), device.zeros(1000), device.empty(999)
    with device.restricted(groups=groups):
        device.run(affine, 250, count=999, terms=(2, 1), source=source, result=first, extra=None)
        device.run(affine, 250, count=999, more=range(8), source=source, extra=first, result=second)
    assert device.download(first).tolist() == [*(2 * x + 1), 0]
    np.testing.assert_allclose(device.download(second), 2 * x + 1 + 5 * rules.MAX_SIGMAS, 1e-6)
    with pytest.raises(TypeError, match="no parameter size"):
        device.run(affine, 1, size=1, source=source, result=first)


def test_webgpu_operations_keep_their_order(device, affine):
    source, result = device.upload(np.ones(128, np.float32)), device.zeros(128)
    device.run(affine, 16, count=64, terms=(3, 0), source=source, result=result[64:])
    device.upload(np.zeros(128, np.float32), into=source)
    device.copy(result[63:65], source[1:])
    assert device.download(source[:4]).tolist() == [0, 0, 3, 0]


def test_webgpu_buffers_hold_bytes_or_nothing(device):
    assert device.download(device.upload(np.uint8([1, 2, 3, 4, 5])), np.uint8)[:5].sum() == 15
    assert device.download(device.upload(np.zeros((0, 3)))).shape == (0,)


def test_a_webgpu_buffer_freed_with_a_cycle_can_be_lent_again(device):
    cycle = [device.empty(777_777)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    again = device.upload(np.ones(777_777, np.float32))
    assert device.download(again).all()


def test_a_buffer_past_the_webgpu_limit_is_refused(device):
    with device.restricted(words=1000), pytest.raises(DeviceError, match="up to 4,000 bytes"):
        device.empty(1001)


def test_webgpu_adapters_are_found_by_index_or_description(device):
    best = adapters()[0]
    assert find_adapter() == find_adapter("0") == find_adapter(best.name[:6].upper()) == best
    with pytest.raises(InputError, match=r"no WebGPU adapter 'abacus'; choose from 0 \("):
        find_adapter("abacus")


@pytest.mark.parametrize("unset", [(), ("VK_ICD_FILENAMES",)], ids=["our driver", "the system's"])
def test_a_server_without_a_desktop_session_hears_no_errors(device, unset):
    program = (
        "import os; from splatwise.backends.webgpu import open_device; open_device();"
        "assert 'XDG_RUNTIME_DIR' not in os.environ"
    )
    bare = {k: x for k, x in os.environ.items() if k not in ("XDG_RUNTIME_DIR", *unset)}
    listing = "from splatwise.backends.webgpu import adapters; adapters() or exit();"
    done = subprocess.run([sys.executable, "-c", listing + program], env=bare, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
