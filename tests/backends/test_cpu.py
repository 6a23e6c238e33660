"""What the CPU back end promises beyond the right values: same bits, and bounded memory."""

import pytest
import torch

import splatwise
from splatwise.backends.cpu import compositing
from splatwise.core import buffers
from tests.harness import PLANES, Backend, assert_close, assert_identical
from tests.modes import FAMILIES, in_mode
from tests.scenes import Dice, cloud


def crowd(**arguments):
    """Large enough for torch's operators and every kernel to split their work."""
    scene = cloud(20_000, 3, size=(150, 110), backgrounds=True, **arguments)
    return scene | {"scales": scene["scales"] / 8, "absgrad": True}


def assert_same_bits_at_any_thread_count(set_threads, run):
    set_threads(1)
    want = run()
    for threads in (2, 3, 7):
        set_threads(threads)
        assert_identical(run(), want)


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "dense"])
@pytest.mark.parametrize(
    "scene",
    [
        pytest.param(crowd(sh_degree=3), id="sh"),
        pytest.param(crowd(sh_degree=1, per_camera=True), id="sh per camera"),
        pytest.param(
            crowd(channels=6) | {"rasterize_mode": "antialiased", "render_mode": "RGB+ED"},
            id="features and depth",
        ),
    ],
)
def test_renders_repeat_at_any_thread_count(cpu, set_threads, scene, packed):
    assert_same_bits_at_any_thread_count(set_threads, lambda: cpu.render(scene, packed=packed))


@pytest.mark.parametrize("mode", [name for name in FAMILIES if name != "absgrad"])
def test_every_footprint_repeats_at_any_thread_count(set_threads, mode):
    scene = in_mode(mode, crowd(sh_degree=1) | {"absgrad": False})
    assert_same_bits_at_any_thread_count(set_threads, lambda: Backend("cpu").render(scene))


def test_the_loss_repeats_at_any_thread_count(cpu, set_threads):
    image, target = Dice(0).uniform(0, 1, 2, 3, 150, 401, 3)
    assert_same_bits_at_any_thread_count(
        set_threads, lambda: cpu.call(splatwise.photometric_loss, image=image, target=target)
    )


@pytest.mark.parametrize("limit", [1, 150])
@pytest.mark.parametrize("mode", FAMILIES)
def test_too_many_pairs_are_drawn_in_parts(cpu, monkeypatch, mode, limit):
    scene = in_mode(mode, cloud(cameras=2, size=(100, 70), sh_degree=1, backgrounds=True))
    whole = cpu.render(scene)
    splits, halves = [], compositing._Window.halves
    monkeypatch.setattr(compositing._Window, "halves", lambda w: splits.append(w) or halves(w))
    monkeypatch.setattr(compositing, "MAX_PAIRS", limit)
    parts = cpu.render(scene)
    assert len(splits) > 2
    assert_identical(parts, {name: x for name, x in whole.items() if name in PLANES})
    assert_close(parts, whole, 1e-5)


@pytest.mark.parametrize("mode", FAMILIES)
def test_nothing_depends_on_what_recycled_memory_held(cpu, monkeypatch, mode):
    scene = in_mode(mode, cloud(cameras=2, size=(100, 70), sh_degree=2, backgrounds=True))
    scene |= {"packed": False}
    want = cpu.render(scene)
    take = buffers._take

    def take_soiled(size):
        block = take(size)
        block.bytes[:] = 0xFF  # NaN as a float, -1 as an integer
        return block

    monkeypatch.setattr(buffers, "_take", take_soiled)
    monkeypatch.setattr(buffers, "SMALLEST_RECYCLED", 8)
    assert_identical(cpu.render(scene), want)


def test_a_buffer_is_recycled_only_when_its_last_view_has_gone():
    first = buffers.empty(300, 100)
    address, view = first.data_ptr(), first[5:].detach()
    del first
    second = buffers.empty(300, 100)
    assert second.data_ptr() != address
    del view
    assert buffers.empty(300, 100).data_ptr() == address


def test_idle_buffers_are_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "MAX_IDLE_BYTES", 1 << 20)
    held = [buffers.empty(1 << 18, dtype=torch.uint8) for _ in range(10)]
    held.clear()
    assert sum(block.size for block in buffers._idle) == 1 << 20


@pytest.mark.parametrize("mode", ["eval3d fisheye", "eval3d ortho"])
def test_the_rays_gradient_repeats_at_any_thread_count(set_threads, mode):
    scene = in_mode(mode, cloud(100, 3, size=(190, 130)))
    cpu = Backend("cpu", calibrates_rays=True)
    assert_same_bits_at_any_thread_count(set_threads, lambda: cpu.render(scene))
