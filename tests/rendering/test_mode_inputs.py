"""The kinds of input that break renderers, for surfels and for evaluation along rays."""

import functools
from math import inf, nan

import pytest
import torch

from tests.harness import EXACT, assert_close, assert_identical, without
from tests.modes import in_mode
from tests.scenes import PER_GAUSSIAN, centred, cloud, converted, huge, pile, subset

MODES = ["2dgs intersection", "eval3d hit normals", "eval3d ortho", "eval3d ut rolling fisheye"]
every_mode = pytest.mark.parametrize("mode", MODES)
both_layouts = pytest.mark.parametrize("packed", [True, False], ids=["packed", "dense"])


def small(mode, count=70, **arguments):
    return in_mode(mode, cloud(count, 2, size=(16, 12), backgrounds=True, **arguments))


@every_mode
@both_layouts
@pytest.mark.parametrize("count", [0, 20], ids=["no Gaussians", "none in view"])
def test_nothing_to_draw_gives_the_background(backend, count, packed, mode):
    scene = small(mode, count, sh_degree=1)
    scene["means"] = scene["means"] + torch.tensor([0, 0, -100.0])
    got = backend.render(scene, packed=packed)
    behind = torch.nn.functional.pad(scene["backgrounds"], (0, got["image"].shape[-1] - 3))
    assert (got["image"] == behind[:, None, None]).all()
    assert [name for name, x in got.items() if x.any()] == ["image", "d_backgrounds"]


@every_mode
@both_layouts
def test_gaussians_that_cannot_be_drawn_are_skipped(backend, packed, mode):
    scene = small(mode, sh_degree=1) | {"packed": packed}
    faults = [(name, 0, value) for name in PER_GAUSSIAN for value in (nan, inf, -inf)]
    faults += [("opacities", 0, value) for value in (0.0039, 0.0, -0.5)]
    faults += [("quats", ..., 0.0), ("scales", ..., 0.0)]
    spoiled = [3 * i for i in range(len(faults))]
    scene["means"][spoiled] *= 0.25  # well in view
    for index, (name, place, value) in zip(spoiled, faults, strict=True):
        scene[name].view(70, -1)[index, place] = value
    sound = [index for index in range(70) if index not in spoiled]

    got, want = backend.render(scene), backend.render(subset(scene, sound))
    for name in PER_GAUSSIAN:
        assert not got[f"d_{name}"][spoiled].any(), name
        got[f"d_{name}"] = got[f"d_{name}"][sound]
    assert_close(got, without(want, "d_means2d", "d_gradient_2dgs"), 1e-5)


@every_mode
@both_layouts
def test_no_cameras_give_no_images(backend, packed, mode):
    got = backend.render(in_mode(mode, cloud(5, 0)), packed=packed)
    assert got["alpha"].shape == (0, 35, 45, 1)
    assert not got["d_means"].any()


@pytest.mark.parametrize("hidden", [0, 50], ids=["most drawn", "most culled"])
@pytest.mark.parametrize("per_camera", [False, True])
@pytest.mark.no_webgpu
def test_dense_discs_have_the_packed_gradients_in_their_own_rows(backend, hidden, per_camera):
    scene = cloud(70, 2, batch=(2,), size=(16, 12), sh_degree=1, per_camera=per_camera)
    scene["means"][:, 10 : 10 + hidden, 2] -= 100
    scene = in_mode("2dgs absgrad", scene)
    dense, packed = (backend.render(scene, packed=packed) for packed in (False, True))
    *_, meta = scene["function"](**without(scene, "function"))
    drawn = meta["radii"][..., 0] > 0
    assert (drawn.float().mean() < 0.5) == bool(hidden)
    for name in ("absgrad", "d_means2d", "d_gradient_2dgs"):
        assert not dense[name][~drawn].any()
        dense[name] = dense[name][drawn]
    assert packed["absgrad"].any()
    assert_close(dense, packed, 1e-6)


HARD = {
    "100 times as large": huge(1e2, 40),
    "10,000 times as large": huge(1e4, 40),
    "400 opaque on a pixel": pile(400, opacity=1.0, scale=2.0, size=(9, 9)),
    "100k in a tile": pile(100_000, opacity=0.02, scale=0.3, size=(3, 2), spread=3.0),
    "principal point outside": centred(cloud(cameras=2), -12.0, 42.0),
    **{
        f"{d} channels": cloud(20, size=(13, 9), channels=d, backgrounds=True) for d in (1, 33, 200)
    },
    **{f"{w}x{h}": cloud(40, 2, size=(w, h)) for w, h in [(1, 1), (1, 37), (37, 1), (33, 33)]},
}


@functools.cache
def exact(mode, case):
    return EXACT.render(in_mode(mode, HARD[case]))


@pytest.mark.parametrize("mode", ["2dgs", "eval3d hit"])
@pytest.mark.parametrize("case", HARD)
def test_hard_scenes_give_the_references_values_and_gradients(kernels, case, mode):
    assert exact(mode, case)["d_means"].any()
    assert_close(kernels.render(in_mode(mode, HARD[case])), exact(mode, case))


@pytest.mark.no_webgpu
def test_discs_beside_the_eye_are_drawn_if_any_part_is_in_sight(kernels):
    scene = cloud(300)
    spread = torch.rand(300, 3, generator=torch.Generator().manual_seed(0))
    scene["means"] = spread * torch.tensor([2, 2, 0.5]) + torch.tensor([-1, -1, 0.05])
    scene["viewmats"] = torch.eye(4)[None]
    scene["scales"], scene["opacities"] = 0.1 + 0.2 * spread.flip(0), torch.full((300,), 0.1)
    want = EXACT.render(in_mode("2dgs", scene))
    assert 30 < want["d_opacities"].count_nonzero() < 270
    assert_close(kernels.render(in_mode("2dgs", scene)), want)


@every_mode
@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1e-7, 1e7, 1e12, 1e30])
def test_sizes_at_the_ends_of_float32_harm_nothing(backend, scale, mode):
    scene = small(mode, 20)
    scene["scales"][:4] *= scale
    scene["scales"][4:8, 0] *= scale
    assert [name for name, x in backend.render(scene).items() if not x.isfinite().all()] == []


@every_mode
def test_strides_half_precision_and_autocast(backend, mode):
    half = converted(small(mode, 20, sh_degree=1), lambda x: torch.stack([x, x], -1).half()[..., 0])
    want = backend.render(converted(half, lambda x: x.float().contiguous()))
    with torch.autocast(backend.device, torch.bfloat16):
        got = backend.render(half)
    assert_identical(got, {name: x.to(got[name].dtype) for name, x in want.items()})
