"""Binning, compositing and listing blends as single operations."""

import functools
import sys
import types

import pytest
import torch

import splatwise
from splatwise.backends.cpu import compositing
from splatwise.backends.cuda import binning
from tests.harness import EXACT, assert_close, without
from tests.modes import in_mode
from tests.ops.lists import listed, run
from tests.scenes import Dice, cloud, pile
from tests.support import require

SCENE = cloud(40, 2, batch=(2,), size=(37, 21), per_camera=True, backgrounds=True)
SCENE |= {"tile_size": 11, "packed": False}


@pytest.mark.parametrize("sort", [True, False])
@pytest.mark.parametrize("round_splats", [False, True])
def test_the_lists_are_gsplats(backend, round_splats, sort):
    theirs, dice = require("gsplat.cuda._torch_impl"), Dice(0)
    means2d, depths = dice.uniform(-10, 50, 2, 2, 15, 2), dice.uniform(1, 9, 2, 2, 15)
    radii = dice.uniform(0, 9, 2, 2, 15, 1 if round_splats else 2).int()
    want = theirs._isect_tiles(means2d, radii.expand_as(means2d), depths, 10, 4, 3, sort)
    means2d, radii, depths = (x.to(backend.device) for x in (means2d, radii.squeeze(-1), depths))
    dense = splatwise.isect_tiles(means2d, radii, depths, 10, 4, 3, sort)
    torch.testing.assert_close(dense, want, rtol=0, atol=0, check_device=False)

    rows = [x.flatten(0, 2) for x in (means2d, radii, depths)]
    ids = torch.arange(60, device=backend.device)
    packed = splatwise.isect_tiles(*rows, 10, 4, 3, sort, True, True, 4, ids // 15, ids % 15)
    torch.testing.assert_close(packed, (dense[0].flatten(), *dense[1:]), rtol=0, atol=0)
    if sort:
        offsets = splatwise.isect_offset_encode(dense[1], 4, 4, 3).cpu()
        torch.testing.assert_close(offsets, theirs._isect_offset_encode(want[1], 4, 4, 3))


@pytest.mark.parametrize(("packed", "tile_size"), [(True, 11), (False, 11), (False, 16)])
def test_rasterize_to_pixels_draws_as_a_whole_render_does(backend, packed, tile_size):
    scene = SCENE | {"packed": packed, "absgrad": True, "tile_size": tile_size}
    arguments, meta = listed(scene)
    ids = (meta["batch_ids"], meta["camera_ids"], meta["gaussian_ids"]) if packed else ...
    arguments |= {"colors": scene["colors"][ids], "backgrounds": scene["backgrounds"]}
    got = run(
        backend, splatwise.rasterize_to_pixels, arguments | {"packed": packed, "absgrad": True}
    )
    want = EXACT.render(scene)
    shared = {name: want[name] for name in ("d_means2d", "d_backgrounds", "absgrad")}
    assert_close(
        got, shared | {0: want["image"], 1: want["alpha"], "d_colors": want["d_colors"][ids]}
    )


@pytest.mark.no_webgpu
def test_rasterize_to_pixels_2dgs_draws_as_a_whole_render_does(backend):
    scene = in_mode("2dgs absgrad", SCENE)
    arguments, meta = listed(scene)
    turned = torch.einsum("bcji,bcnj->bcni", scene["viewmats"][..., :3, :3], meta["normals"])
    arguments |= {
        "colors": torch.cat([scene["colors"], meta["depths"][..., None]], -1),
        "backgrounds": torch.nn.functional.pad(scene["backgrounds"], (0, 1)),
        "densify": torch.zeros_like(meta["means2d"]),
    }
    got = run(
        backend,
        splatwise.rasterize_to_pixels_2dgs,
        arguments | {"normals": turned, "absgrad": True},
    )
    want = EXACT.render(scene)
    planes = [want[name] for name in ("image", "alpha", "normals", "distortion", "median")]
    shared = {name: want[name] for name in ("d_means2d", "absgrad")}
    assert_close(got, dict(enumerate(planes)) | shared | {"d_densify": want["d_gradient_2dgs"]})


@pytest.mark.parametrize("camera", ["", "fisheye", "ortho", "opencv rolling=2"])
@pytest.mark.no_webgpu
def test_rasterize_to_pixels_eval3d_draws_as_a_whole_render_does(backend, camera):
    scene = in_mode(camera, SCENE)
    whole = in_mode("eval3d ut", scene)
    arguments = without(scene, "width", "height", "sh_degree", "packed")
    arguments |= without(listed(whole)[0], "means2d", "conics")
    got, want = run(backend, splatwise.rasterize_to_pixels_eval3d, arguments), exact_rays(camera)
    got |= {"image": got[0], "alpha": got[1], "d_opacities": got["d_opacities"].sum(1)}
    assert_close(got, without(want, "d_means2d"))


@functools.cache
def exact_rays(camera):
    return EXACT.render(in_mode(f"{camera} eval3d ut", SCENE))


def test_a_masked_tile_shows_the_background_and_passes_no_gradient(backend):
    arguments = listed(SCENE)[0] | {name: SCENE[name] for name in ("colors", "backgrounds")}
    masks = Dice(0).uniform(0, 1, *arguments["isect_offsets"].shape) < 0.5
    shown = masks.repeat_interleave(11, -1).repeat_interleave(11, -2)[..., :21, :37, None]

    def by_hand(backgrounds, **rest):
        image, alpha = splatwise.rasterize_to_pixels(**rest)
        image, alpha = (x * shown.to(x) for x in (image, alpha))
        return image + (1 - alpha) * backgrounds[..., None, None, :], alpha

    got = run(backend, splatwise.rasterize_to_pixels, arguments | {"masks": masks})
    assert_close(got, run(backend, by_hand, arguments), 1e-5)


def test_lists_for_tiles_beyond_the_image_are_left_out(backend):
    arguments = listed(SCENE | {"tile_size": 16})[0] | {"colors": SCENE["colors"]}
    whole, _ = splatwise.rasterize_to_pixels(**backend.leaves(arguments))
    arguments |= {"image_width": 20, "image_height": 9}
    corner, _ = splatwise.rasterize_to_pixels(**backend.leaves(arguments))
    torch.testing.assert_close(corner, whole[..., :9, :20, :])


def test_a_list_is_drawn_in_its_own_order_and_only_on_its_own_tile(backend):
    arguments = {
        "means2d": torch.ones(1, 2, 2),
        "conics": torch.tensor([1e-9, 0, 1e-9]).repeat(1, 2, 1),
        "colors": torch.eye(2)[None],
        "opacities": torch.full((1, 2), 0.5),
        **{"image_width": 3, "image_height": 1, "tile_size": 1},
        "isect_offsets": torch.tensor([[[0, 2, 2]]]),
        "flatten_ids": torch.tensor([1, 0, 0, 0]),
    }
    image, _ = splatwise.rasterize_to_pixels(**backend.leaves(arguments))
    torch.testing.assert_close(image[0, 0].cpu(), torch.tensor([[0.25, 0.5], [0, 0], [0.75, 0]]))


@pytest.fixture
def nerfacc(monkeypatch):
    """The two calls that gsplat's `accumulate` makes to nerfacc, whose own versions need a GPU."""

    def render_weight_from_alpha(alphas, ray_indices, n_rays):
        rays = alphas.split(ray_indices.unique_consecutive(return_counts=True)[1].tolist())
        light = torch.cat([(1 - ray).cumprod(0) / (1 - ray) for ray in rays])
        return alphas * light, light

    def accumulate_along_rays(weights, values, ray_indices, n_rays):
        terms = weights[:, None] * (1 if values is None else values)
        return terms.new_zeros(n_rays, terms.shape[1]).index_add(0, ray_indices, terms)

    module = types.ModuleType("nerfacc")
    module.render_weight_from_alpha = render_weight_from_alpha
    module.accumulate_along_rays = accumulate_along_rays
    monkeypatch.setitem(sys.modules, "nerfacc", module)


def blends(backend, suffix, arguments, steps=(0, 10**9), light=None):
    size = arguments["image_height"], arguments["image_width"]
    light = torch.ones(*arguments["means2d"].shape[:-2], *size) if light is None else light
    leaves = backend.leaves(without(arguments, "normals") | {"transmittances": light})
    ids = getattr(splatwise, f"rasterize_to_indices_in_range{suffix}")(*steps, **leaves)
    return dict(
        zip(("gaussian_ids", "pixel_ids", "image_ids"), (x.cpu() for x in ids), strict=True)
    )


@pytest.mark.parametrize("suffix", ["", "_2dgs"])
@pytest.mark.no_webgpu
def test_listed_blends_add_up_to_the_render_as_in_gsplat(backend, nerfacc, suffix):
    scene = cloud(40, 2, batch=(2,), size=(13, 9), per_camera=True) | {"tile_size": 5}
    scene = in_mode(suffix[1:], scene) | {"packed": False, "render_mode": "RGB"}
    arguments, meta = listed(scene)
    ids = blends(backend, suffix, arguments)
    depths = meta["depths"].flatten(0, 1)[ids["image_ids"], ids["gaussian_ids"]]
    order = list(
        zip(*(x.tolist() for x in (ids["image_ids"], ids["pixel_ids"], depths)), strict=True)
    )
    assert order == sorted(order)

    arguments = without(arguments, "tile_size", "isect_offsets", "flatten_ids")
    arguments |= ids | {"colors": scene["colors"]}
    got = run(backend, getattr(splatwise, f"accumulate{suffix}"), arguments)
    theirs = getattr(require(f"gsplat.cuda._torch_impl{suffix}"), f"accumulate{suffix}")
    assert_close(got, run(EXACT, theirs, arguments), 1e-4)
    want = backend.render(scene)
    assert_close(got, {0: want["image"], 1: want["alpha"]}, 1e-5)


@pytest.mark.no_webgpu
def test_ranges_step_through_a_list_and_obey_the_stop(backend):
    scene = pile(30, opacity=0.5, scale=50.0, size=(2, 2)) | {"tile_size": 2, "packed": False}
    arguments, _ = listed(scene)
    nearest = scene["means"][:, 2].argsort().tolist()

    def first_pixel(steps, light):
        ids = blends(backend, "", arguments, steps, torch.full((1, 2, 2), light))
        return ids["gaussian_ids"][ids["pixel_ids"] == 0].tolist()

    assert first_pixel((0, 99), 1.0) == nearest[:13]  # 2^-14 < 1e-4 < 2^-13
    assert first_pixel((1, 3), 1.0) == nearest[4:12]
    assert first_pixel((1, 3), 1e-3) == nearest[4:7]
    assert first_pixel((1, 3), 0.0) == first_pixel((2, 2), 1.0) == first_pixel((8, 9), 1.0) == []


@pytest.mark.no_webgpu
def test_blends_are_listed_alike_when_drawn_in_parts(kernels, monkeypatch):
    arguments, _ = listed(cloud(40, 2, size=(70, 45)) | {"packed": False})
    want = blends(kernels, "", arguments)
    for module in (compositing, binning):
        monkeypatch.setattr(module, "MAX_PAIRS", 1)
    torch.testing.assert_close(blends(kernels, "", arguments), want)


@pytest.mark.parametrize("suffix", ["", "_2dgs"])
@pytest.mark.no_webgpu
def test_no_gaussians_give_no_blends_and_the_background(backend, suffix):
    arguments, meta = listed(in_mode(suffix[1:], cloud(0, 2)) | {"packed": False})
    ids = blends(backend, suffix, arguments)
    arguments["colors"] = torch.zeros(2, 0, 3)
    unlisted = without(arguments, "tile_size", "isect_offsets", "flatten_ids")
    added = run(backend, getattr(splatwise, f"accumulate{suffix}"), unlisted | ids)
    arguments |= {"densify": meta["means2d"]} if suffix else {}
    drawn = run(backend, getattr(splatwise, f"rasterize_to_pixels{suffix}"), arguments)
    assert added[0].shape == drawn[0].shape == (2, 35, 45, 3)
    assert not any(x.any() for x in [*added.values(), *drawn.values()])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("flatten_ids", lambda x: x + 100, "flatten_ids spans .*; expected 0 to 159"),
        ("flatten_ids", lambda x: -x, "flatten_ids spans -"),
        ("flatten_ids", lambda x: x[:5], "isect_offsets spans .*; expected 0 to 5"),
        ("flatten_ids", lambda x: x.float(), "flatten_ids has type"),
        ("isect_offsets", lambda x: x - 1, "isect_offsets spans -1"),
        ("isect_offsets", lambda x: x.flip(-1), "isect_offsets decreases"),
        ("isect_offsets", lambda x: x[..., :2], "expected enough for 37x21"),
        ("isect_offsets", lambda x: x[0], "isect_offsets has shape"),
    ],
)
def test_lists_that_lead_nowhere_are_refused(name, change, message):
    arguments = listed(SCENE)[0] | {"colors": SCENE["colors"]}
    with pytest.raises((TypeError, ValueError), match=message):
        splatwise.rasterize_to_pixels(**arguments | {name: change(arguments[name])})


@pytest.mark.parametrize("name", ["gaussian_ids", "pixel_ids", "image_ids"])
def test_blends_that_lead_nowhere_are_refused(name):
    arguments = without(listed(SCENE)[0], "tile_size", "isect_offsets", "flatten_ids")
    ids = dict.fromkeys(["gaussian_ids", "pixel_ids", "image_ids"], torch.tensor([0]))
    with pytest.raises(ValueError, match=f"{name} spans 777 to 777"):
        splatwise.accumulate(
            **arguments, colors=SCENE["colors"], **ids | {name: torch.tensor([777])}
        )
