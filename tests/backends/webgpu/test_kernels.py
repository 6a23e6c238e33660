"""What the shared suite does not reach: the primitives, work in parts, and handing over."""

import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch

import splatwise
from splatwise import FallbackWarning, InputError, use_backend
from splatwise.backends import backend_for
from splatwise.backends.webgpu import binning, kernel
from splatwise.backends.webgpu.sorting import prefix_sum, sort
from splatwise.backends.webgpu.tensors import upload
from tests.harness import EXACT, Backend, assert_close, assert_identical
from tests.modes import in_mode
from tests.scenes import Dice, cloud, pile

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("device")]
WEBGPU = Backend("webgpu")
SCENE = cloud(400, 2, size=(50, 37), sh_degree=3, backgrounds=True) | {"absgrad": True}


@pytest.mark.parametrize("count", [0, 1, 4095, 4096, 70_001])
def test_webgpu_prefix_sums(device, count):
    numbers = np.random.default_rng(count).integers(0, 1000, count, np.uint32)
    sums = device.download(prefix_sum(device, device.upload(numbers)), np.uint32)
    assert np.array_equal(sums, np.cumsum([0, *numbers.tolist()]))


def test_webgpu_prefix_sums_stick_in_place_of_wrapping(device):
    numbers = np.full(5000, 1 << 22, np.uint32)
    sums = device.download(prefix_sum(device, device.upload(numbers)), np.uint32)
    assert np.array_equal(sums, np.minimum(np.arange(5001) << 22, 2**31 - 1))


@pytest.mark.parametrize(("count", "bits"), [(0, 32), (1, 0), (65, 32), (2049, 3), (40_000, 13)])
def test_the_webgpu_sort_is_stable(device, count, bits):
    keys = np.random.default_rng(count).integers(0, 1 << bits, count, np.uint32)
    ordered, order = (
        device.download(x, np.uint32) for x in sort(device, device.upload(keys), bits)
    )
    assert np.array_equal(order, keys.argsort(stable=True))
    assert np.array_equal(ordered, keys[order])


@pytest.mark.parametrize("subgroups", [True, False])
def test_a_webgpu_render_is_the_references_and_repeats(device, subgroups):
    with device.restricted(subgroups=subgroups and device.limits.subgroups):
        first, second = WEBGPU.render(SCENE), WEBGPU.render(SCENE)
    assert_close(first, EXACT.render(SCENE))
    assert_identical(second, first)


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param(SCENE, id="cloud"),
        pytest.param(
            pile(600, opacity=0.05, scale=3.0, size=(20, 9), spread=8.0) | {"absgrad": True},
            id="pixels that stop in different slabs",
        ),
        pytest.param(
            cloud(400, channels=6, backgrounds=True) | {"absgrad": True, "packed": False},
            id="six channels",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_in_parts_webgpu_draws_the_same_picture(device, scene):
    """These limits ask for several pages, decks, windows, slabs and dispatches."""
    whole = WEBGPU.render(scene)
    with device.restricted(words=2048, groups=2):
        parts = WEBGPU.render(scene)
    assert_identical(parts, {name: whole[name] for name in ("image", "alpha")})
    assert_close(parts, whole, 1e-5)


@pytest.mark.parametrize("packed", [True, False])
def test_a_webgpu_render_waits_once_a_stage(device, packed):
    leaves = WEBGPU.leaves(cloud(400, sh_degree=3))
    leaves |= {name: leaves[name].detach() for name in ("viewmats", "Ks")}
    with use_backend("webgpu"):
        splatwise.rasterization(**leaves)  # which tells how many pairs to expect
        with patch.object(device, "fetch", wraps=device.fetch) as fetch:
            splatwise.rasterization(**leaves, packed=packed)[0].sum().backward()
    assert fetch.call_count == 6  # projection, shading and compositing, both ways


def test_the_frame_before_changes_nothing_on_webgpu():
    """It sizes the next one's lists: too small, too large, or not at all."""
    results = []
    for count in (0, 3, 3000):
        WEBGPU.render(cloud(count, size=(50, 37)))
        results.append(WEBGPU.render(SCENE))
    assert_identical(results[1], results[0])
    assert_identical(results[2], results[0])


def test_webgpu_slabs_bound_the_pairs(monkeypatch):
    whole, totals, slab = WEBGPU.render(SCENE), [], binning.Slab
    monkeypatch.setattr(binning, "MAX_PAIRS", 300)
    monkeypatch.setattr(binning, "Slab", lambda *x: totals.append(x[1]) or slab(*x))
    assert_identical(WEBGPU.render(SCENE), whole)
    assert len(totals) > 8
    assert max(totals) <= 300


def test_in_bands_webgpu_compares_the_same(device):
    images = {
        name: Dice(k).uniform(0, 1, 2, 50, 60, 3) for k, name in enumerate(["image", "target"])
    }
    with device.restricted(words=3 * 60 * 33):
        got = WEBGPU.call(splatwise.photometric_loss, **images)
    assert_close(got, EXACT.call(splatwise.photometric_loss, **images), 2e-5)


@pytest.mark.parametrize("seed", range(4))
def test_any_bits_in_a_splat_leave_webgpu_running(seed):
    """A fifth of all values are of any size or no number; the picture is still one."""
    dice, scene = Dice(seed), cloud(300, size=(40, 20), sh_degree=3) | {"absgrad": True}
    for name in ("means", "quats", "scales", "opacities"):
        x = scene[name]
        bits = torch.randint(-(2**31), 2**31, x.shape, generator=dice.generator).int()
        scene[name] = x.where(dice.uniform(0, 5, *x.shape) > 1, bits.view(torch.float32))
    got = WEBGPU.render(scene, near_plane=-1e300, far_plane=1e300, tile_size=1 + 10_000 * seed)
    assert got["image"].isfinite().all()
    assert 0 <= got["alpha"].min() <= got["alpha"].max() < 1
    assert got["alpha"].any()


@pytest.mark.parametrize("mode", ["2dgs", "eval3d", "ut", "fisheye", "ortho", "eval3d ut opencv"])
def test_what_webgpu_lacks_goes_to_the_cpu_with_one_warning(mode):
    scene = in_mode(mode, cloud(30, size=(20, 16), sh_degree=1))
    with pytest.warns(FallbackWarning, match="webgpu back end lacks .*; using the cpu") as caught:
        got = WEBGPU.render(scene)
    assert len(caught) == 1
    assert_identical(got, Backend("cpu").render(scene))


def test_webgpu_is_never_sent_doubles(device):
    with pytest.raises(TypeError, match=r"no kernel reads torch\.float64"):
        upload(device, torch.zeros(3, dtype=torch.float64))


def test_a_webgpu_adapter_can_be_named(device):
    with use_backend(f"webgpu:{device.adapter.name[:5]}"):
        assert backend_for(torch.zeros(1)).name == "webgpu:0"
    with (
        pytest.raises(InputError, match="no WebGPU adapter 'abacus'"),
        use_backend("webgpu:abacus"),
    ):
        pass


SUBGROUP_SIZE = """
struct Params { unused: u32 }
var<storage, read_write> size: u32;
@compute @workgroup_size(64) fn main(@builtin(subgroup_size) own: u32) { size = own; }
"""


def test_the_webgpu_subgroups_have_the_size_that_lavapipe_was_told(device, tmp_path):
    bits = os.environ.get("LP_NATIVE_VECTOR_WIDTH")
    if not bits:
        pytest.skip("a part of the test below")
    (tmp_path / "size.wgsl").write_text(SUBGROUP_SIZE)
    size = device.zeros(1)
    device.run(kernel(tmp_path / "size.wgsl", "main"), 1, size=size)
    assert device.download(size, np.uint32) == int(bits) // 32


@pytest.mark.slow
@pytest.mark.parametrize("size", [4, 16])
def test_other_webgpu_subgroup_sizes(device, size):
    if "llvmpipe" not in device.adapter.name:
        pytest.skip("only lavapipe's size can be set")
    chosen = "was_told or (repeats and True)"
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", chosen]
    variables = os.environ | {"LP_NATIVE_VECTOR_WIDTH": str(32 * size)}
    assert (
        "2 passed" in subprocess.run(command, env=variables, capture_output=True, text=True).stdout
    )
