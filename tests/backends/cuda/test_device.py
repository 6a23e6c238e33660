"""The Python around the kernels, with tensors that are not in the host's memory."""

from unittest.mock import patch

import pytest
import torch

import splatwise
from splatwise.backends.cuda import binning
from splatwise.backends.rows import Rows
from tests.emulator import emulating
from tests.emulator.memory import DEVICE, separate_memory
from tests.harness import EXACT, Backend, assert_close, draw, without
from tests.modes import FAMILIES, in_mode, tolerance_of
from tests.ops.lists import listed, run
from tests.scenes import Dice, cloud

ORDERED = Backend("cuda:ordered", DEVICE)


@pytest.fixture
def memory():
    with separate_memory() as memory, emulating(device=DEVICE):
        yield memory


def slow(*modes):
    return [pytest.param(mode, marks=pytest.mark.slow) for mode in modes]


def test_the_stand_in_for_cuda_memory_is_as_strict(memory):
    x = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match="numpy"):
        x.numpy()
    assert (x * torch.tensor(2.0))[torch.tensor([0])].tolist() == [2]
    assert float(x[x > 0].cumsum(0)[-1]) == 3
    assert memory.waits == ["_to_copy", "index", "_local_scalar_dense"]
    assert memory.unordered == ["cumsum"]


@pytest.mark.parametrize(
    "mode", ["dense", "packed", *slow("antialiased absgrad", "2dgs packed", "eval3d ut")]
)
def test_a_cuda_render_waits_once_and_torch_adds_nothing_out_of_order(memory, mode):
    leaves = ORDERED.leaves(in_mode(mode, cloud(cameras=3, sh_degree=3, backgrounds=True)))
    memory.waits.clear()
    with splatwise.use_backend(ORDERED.name):
        planes, _ = draw(leaves)
    sum(plane.sum() for plane in planes.values()).backward()
    assert len(memory.waits) == 1, memory.waits
    assert not memory.unordered


@pytest.mark.parametrize("mode", ["dense", *slow(*FAMILIES, "covars=6 radial_order", "ftheta")])
def test_cuda_renders_without_touching_host_tensors(mode):
    scene = in_mode(mode, cloud(40, 2, size=(20, 18), backgrounds=True))
    with separate_memory(), emulating(device=DEVICE):
        got = Backend("cuda", DEVICE).render(scene)
    assert_close(got, EXACT.render(scene), tolerance_of(scene))


@pytest.mark.parametrize(("count", "cameras"), [(50, 3), (50, 1), (0, 2), (0, 1), (5, 0)])
def test_cuda_packs_rows_and_bounds_their_pairs_in_one_wait(memory, count, cameras):
    scene = cloud(count, max(cameras, 1))
    scene |= {name: scene[name][:cameras] for name in ("viewmats", "Ks")}
    leaves = ORDERED.leaves(scene)
    memory.waits.clear()
    with (
        splatwise.use_backend(ORDERED.name),
        patch.object(binning, "_bound", wraps=binning._bound) as spy,
    ):
        meta = splatwise.rasterization(**leaves)[2]
    assert len(memory.waits) == 1, memory.waits
    want = splatwise.rasterization(**scene)[2]
    for name in ("camera_ids", "gaussian_ids"):
        assert meta[name].tolist() == want[name].tolist()
    rows = spy.call_args.args[1]
    assert rows.most_pairs == len(want["flatten_ids"])


@pytest.mark.parametrize(("tile_size", "sorts"), [(16, 0), (8, 1), (11, 1), (32, 1)])
@pytest.mark.parametrize("mode", ["", *slow("2dgs", "eval3d ut")])
def test_cuda_draws_a_callers_lists_after_one_wait(mode, tile_size, sorts):
    """Only lists for tiles of another size than the kernels' have to be dealt out to those."""
    scene = cloud(40, 2, per_camera=True) | {"tile_size": tile_size, "packed": False}
    arguments, meta = listed(in_mode(mode, scene))
    arguments |= {"colors": scene["colors"], "masks": meta["isect_offsets"] % 3 > 0}
    function = splatwise.rasterize_to_pixels
    if mode == "2dgs":
        function, arguments["densify"] = splatwise.rasterize_to_pixels_2dgs, meta["means2d"]
    elif mode:
        function = splatwise.rasterize_to_pixels_eval3d
        arguments = without(arguments, "means2d", "conics")
        arguments |= {name: scene[name] for name in ("means", "quats", "scales", "viewmats", "Ks")}

    def counted(**leaves):
        if "Ks" in leaves:  # rays with a gradient are torch's work, and wait
            leaves["Ks"] = leaves["Ks"].detach()
        memory.waits.clear()
        planes = function(**leaves)
        torch.autograd.grad(planes[0].sum(), leaves["opacities"], retain_graph=True)
        assert (len(memory.waits), memory.operations.count("sort")) == (1, sorts), memory.waits
        return planes

    with separate_memory() as memory, emulating(device=DEVICE):
        got = run(ORDERED, counted, arguments)
    assert_close(got, without(run(EXACT, function, arguments), "d_Ks"))


def test_cuda_lists_blends_with_one_more_wait_for_their_number():
    arguments, _ = listed(cloud(40, 2) | {"packed": False})
    arguments |= {"transmittances": torch.ones(2, 35, 45)}
    want = splatwise.rasterize_to_indices_in_range(0, 1, **arguments)
    with separate_memory() as memory, emulating(device=DEVICE), splatwise.use_backend("cuda"):
        leaves = ORDERED.leaves(arguments)
        memory.waits.clear()
        got = splatwise.rasterize_to_indices_in_range(0, 1, **leaves)
        assert (len(memory.waits), memory.operations.count("sort")) == (2, 0)
        assert [x.tolist() for x in got] == [x.tolist() for x in want]


@pytest.mark.parametrize("shape", [(3, 50), (1, 1), (2, 0), (0, 5)])
def test_flags_on_cuda_become_rows_in_one_wait(memory, shape):
    drawn = Dice(0).uniform(0, 3, *shape) > 1
    got = Rows.packed(1, len(drawn), drawn.to(DEVICE, non_blocking=True))
    assert len(memory.waits) == (1 if len(drawn) else 0)  # no image has no count to read
    want = Rows.packed(1, len(drawn), drawn)
    assert (got.starts, got.packed_ids.tolist()) == (want.starts, want.packed_ids.tolist())
