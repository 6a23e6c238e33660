"""What the CUDA back end promises beyond the shared suite."""

import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

import splatwise
from splatwise import FallbackWarning
from splatwise.backends.cuda import binning, load, splitting
from splatwise.backends.cuda.compositing import Reduction
from tests.backends.cuda.every_kernel import run_every_kernel
from tests.emulator import emulating
from tests.harness import EXACT, PLANES, Backend, assert_close, assert_identical
from tests.modes import in_mode
from tests.scenes import cloud, pile

slow = pytest.mark.slow


def in_order(cuda):
    return replace(cuda, name="cuda:ordered")


@pytest.fixture
def emulator():
    with emulating() as emulator:
        yield emulator
    emulator.seed = 0


@pytest.mark.parametrize("reduction", Reduction)
@pytest.mark.parametrize(
    ("channels", "absgrad"),
    [(3, False), *(pytest.param(*x, marks=slow) for x in [(1, True), (2, False), (4, True)])],
)
def test_each_reduction_gives_the_gradients(cuda, reduction, channels, absgrad):
    scene = cloud(600, 2, channels=channels, backgrounds=True) | {"absgrad": absgrad}
    with patch.object(splitting, "REDUCTION", reduction):
        assert_close(cuda.render(scene), EXACT.render(scene))


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param(cloud(900, 3, sh_degree=3, backgrounds=True) | {"absgrad": True}, id="rgb"),
        pytest.param(cloud(channels=33) | {"absgrad": True}, id="33 channels", marks=slow),
        pytest.param(cloud(20, size=(13, 9), channels=700), id="700 channels", marks=slow),
        pytest.param(cloud() | {"function": splatwise.rasterization_2dgs}, id="2dgs", marks=slow),
        pytest.param(cloud() | {"with_eval3d": True}, id="eval3d", marks=slow),
    ],
)
def test_the_fixed_order_gives_the_gradients_and_repeats(cuda, scene):
    got = in_order(cuda).render(scene)
    assert_close(got, EXACT.render(scene))
    assert_identical(in_order(cuda).render(scene), got)


def test_cuda_bits_follow_the_schedule_unless_torch_is_deterministic(emulator):
    def gradients(seed):
        emulator.seed = seed
        return Backend("cuda").render(cloud(600, 2, backgrounds=True))

    assert not torch.equal(gradients(1)["d_means"], gradients(2)["d_means"])
    torch.use_deterministic_algorithms(True)
    try:
        assert_identical(gradients(1), gradients(2))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("reduction", "count", "shuffles"),
    [
        (Reduction.BUTTERFLY, 20, 20 * 45),
        (Reduction.HALVING, 20, 20 * 12),
        (Reduction.FOLDING, 20, 20 * 7.5),
        (Reduction.FOLDING, 21, 20 * 7.5 + 12),
    ],
)
def test_cuda_shuffles_for_each_splat(emulator, reduction, count, shuffles):
    scene, emulated = pile(count, opacity=0.1, scale=3.0, size=(8, 4)), Backend("cuda")
    emulator.shuffles.clear()
    with splatwise.use_backend("cuda"), patch.object(splitting, "REDUCTION", reduction):
        emulated.render(scene)
    assert emulator.shuffles["BlendBackward"] == shuffles


def test_a_cuda_warp_reduces_only_what_it_blended_and_has_a_gradient_for(emulator):
    def shuffles(scene, loss=None):
        emulator.shuffles.clear()
        Backend("cuda").render(scene, loss)
        return emulator.shuffles["BlendBackward"]

    wide = pile(20, opacity=0.1, scale=30.0, size=(16, 16))
    assert shuffles(wide) == 8 * 150
    assert shuffles(wide, lambda image, _: image[0, :4, :8].sum()) == 150
    narrow = pile(20, opacity=0.1, scale=0.1, size=(16, 16))
    narrow["Ks"][0, :2, 2] = torch.tensor([12.0, 6.0])
    assert shuffles(narrow) == 150


def test_cuda_bins_by_the_ellipse_and_not_by_its_box(cuda):
    scene = pile(1, opacity=0.9, scale=1.0, size=(128, 128))
    scene["quats"] = torch.tensor([[0.92388, 0, 0, 0.38268]])  # along the diagonal
    scene["scales"] = torch.tensor([[3.0, 0.01, 0.01]])
    with patch.object(
        binning.Bins, "arguments", autospec=True, side_effect=binning.Bins.arguments
    ) as spy:
        alpha = cuda.render(scene, packed=False)["alpha"]
    reached = alpha.view(8, 16, 8, 16).sum((1, 3)).count_nonzero()
    assert len(spy.call_args.args[0].slots) == reached == 22  # of 64


@pytest.mark.parametrize("tile_size", [8, 16, 32])
def test_the_spare_slots_of_packed_rows_change_nothing(cuda, monkeypatch, tile_size):
    scene = cloud(cameras=2) | {"packed": True, "tile_size": tile_size}
    scene["opacities"] = 50 * scene["opacities"]  # so that ellipses fill their boxes
    bounded = in_order(cuda).render(scene)
    monkeypatch.setattr(binning, "_LARGEST_BOUND", 0)
    assert_identical(bounded, in_order(cuda).render(scene))


def test_tiles_that_are_too_many_for_16_bits_are_drawn_alike(cuda, monkeypatch):
    short = in_order(cuda).render(cloud(cameras=2))
    monkeypatch.setattr(binning, "_MAX_SHORT", 0)
    assert_identical(in_order(cuda).render(cloud(cameras=2)), short)


@pytest.mark.parametrize(
    ("stored", "degree"), [(3, 3), *(pytest.param(*x, marks=slow) for x in [(3, 2), (2, 2)])]
)
def test_bfloat16_harmonics_are_read_as_they_are(cuda, stored, degree):
    scene = cloud(cameras=3, sh_degree=stored) | {"sh_degree": degree}
    half = scene["colors"].bfloat16()
    backend = load(torch.empty(0, device=cuda.device).device, ordered=True)
    with patch.object(backend, "shade", wraps=backend.shade) as spy:
        got = in_order(cuda).render(scene, colors=half)
    assert spy.call_args.args[0].coeffs.dtype == got["d_colors"].dtype == torch.bfloat16
    want = in_order(cuda).render(scene, colors=half.float())
    assert_close(got, want | {"d_colors": want["d_colors"].bfloat16()}, 1e-4)


def test_too_many_channels_hand_over(cuda, monkeypatch):
    monkeypatch.setattr(splitting, "MAX_CHANNELS", 2)
    with pytest.warns(FallbackWarning, match="at most 2 channels"):
        assert_close(cuda.render(cloud()), EXACT.render(cloud()))


@pytest.mark.parametrize(
    ("mode", "limit"),
    [
        ("absgrad dense", 150),
        *(pytest.param(mode, 1, marks=slow) for mode in ("2dgs absgrad", "eval3d hit ut rolling")),
    ],
)
def test_too_many_pairs_are_drawn_in_parts(cuda, monkeypatch, mode, limit):
    scene = in_mode(mode, cloud(cameras=2, sh_degree=1, backgrounds=True))
    whole = cuda.render(scene)
    monkeypatch.setattr(binning, "MAX_PAIRS", limit)
    with patch.object(splitting, "Frame", wraps=splitting.Frame) as spy:
        parts = cuda.render(scene)
    assert spy.call_count > 8
    assert_identical(parts, {name: x for name, x in whole.items() if name in PLANES})
    assert_close(parts, whole, 1e-5)


@slow
def test_the_tour_of_cuda_kernels_runs():
    with emulating(fresh=True) as emulator:
        run_every_kernel()
    assert emulator.shuffles["PreprocessBackward"] > 0


def test_importing_and_rendering_on_the_cpu_need_nothing_of_cuda():
    script = """
import sys
sys.modules["cuda"] = None
from splatwise.training.step.self_test import check, torch
assert not check("auto", torch.device("cpu"))[1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
