"""No argument takes a kernel out of bounds. The sanitized builds run these too, as the judges."""

import random
from math import inf, nan

import pytest
import torch

import splatwise
from splatwise.backends.interface import TileGrid
from splatwise.ops.intersections import list_pairs
from splatwise.training.step import train_step
from tests.harness import EXACT, assert_close, assert_identical, draw, weighted_sum, without
from tests.modes import FAMILIES, in_mode
from tests.scenes import Dice, cloud
from tests.training.steps import run

FLOATS = [nan, inf, -inf, 0.0, -1.0, 1e-45, 1e-20, 1e9, -1e9, 1e20, 3e38, -3e38]
INTEGERS = [-(2**31), -1, 0, 1, 2**15, 2**16, 2**31 - 1]


def spoiled(tensor, chance, share=0.05):
    """With extremes in some places, at least one."""
    extremes = FLOATS if tensor.is_floating_point() else INTEGERS
    flat = tensor.flatten().clone()
    places = chance.sample(range(len(flat)), max(1, round(share * len(flat))))
    flat[places] = flat.new_tensor(chance.choices(extremes, k=len(places)))
    return flat.view_as(tensor)


def assert_is_coverage(alpha):
    assert ((alpha >= 0) & (alpha <= 1)).all()


@pytest.mark.parametrize("mode", FAMILIES)
def test_any_numbers_render(kernels, mode):
    chance, scene = random.Random(0), in_mode(mode, cloud(60, 2, sh_degree=1, backgrounds=True))
    gaussians = ["means", "quats", "scales", "opacities", "colors"]
    for name in ["viewmats", "Ks", "backgrounds", "near_plane", "far_plane", "radius_clip"]:
        extreme = spoiled(scene[name], chance) if name in scene else chance.choice(FLOATS)
        given = {name: spoiled(scene[name], chance) for name in gaussians} | {name: extreme}
        given |= {"packed": chance.random() < 0.5, "tile_size": chance.choice([8, 16, 32768])}
        assert_is_coverage(kernels.render(scene | given)["alpha"])


@pytest.mark.parametrize("eps2d", [nan, inf, -1.0, 0.0, 1e9])
def test_any_blur_renders(kernels, eps2d):
    assert_is_coverage(kernels.render(cloud(60), eps2d=eps2d)["alpha"])


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "dense"])
@pytest.mark.parametrize("mode", ["absgrad", "2dgs", "eval3d"])
@pytest.mark.parametrize(("batches", "cameras"), [(0, 2), (2, 0)])
def test_no_cameras_give_no_images(kernels, batches, cameras, mode, packed):
    scene = in_mode(mode, cloud(9, cameras, batch=(batches,), sh_degree=1, backgrounds=True))
    got = kernels.render(scene, packed=packed)
    assert got["image"].shape[:4] == (batches, cameras, 35, 45)
    assert not got["d_means"].any()


def lists(seed, footprint):
    """Sound splats in lists that no binning would give: repeats, and tiles beyond the image."""
    dice, chance = Dice(seed), random.Random(seed)
    scene = in_mode(footprint, cloud(30, 2, size=(21, 19))) | {"packed": False}
    _, meta = draw(scene)
    tile_size = [2, 5, 7, 32767][seed % 4]
    grid = 2, 19 // tile_size + chance.randint(1, 3), 21 // tile_size + chance.randint(1, 3)
    names = "means2d", "ray_transforms" if footprint else "conics", "opacities"
    return {name: meta[name] for name in names} | {
        **{"image_width": 21, "image_height": 19, "tile_size": tile_size},
        "isect_offsets": dice.uniform(0, 701, *grid).flatten().sort()[0].view(grid).int(),
        "flatten_ids": dice.uniform(0, 60, 700).long(),
    }


def composite(backend, arguments):
    def function(**given):
        if "conics" in given:
            return torch.cat(splatwise.rasterize_to_pixels(**given), -1)
        given |= {"normals": given["colors"], "densify": given["means2d"].detach()}
        return torch.cat(splatwise.rasterize_to_pixels_2dgs(**given)[:2], -1)

    return backend.call(function, **arguments, colors=Dice(0).uniform(0, 1, 2, 30, 3))


@pytest.mark.parametrize("seed", range(4))
def test_any_lists_are_drawn_as_the_reference_draws_them(kernels, seed):
    arguments = lists(seed, "")
    arguments["masks"] = Dice(seed).uniform(0, 1, *arguments["isect_offsets"].shape) < 0.8
    assert_close(composite(kernels, arguments), composite(EXACT, arguments))


@pytest.mark.parametrize("footprint", ["", "2dgs"])
@pytest.mark.no_webgpu
def test_any_splats_are_drawn_and_traced(kernels, footprint):
    trace = getattr(splatwise, f"rasterize_to_indices_in_range{footprint and '_2dgs'}")
    for seed in range(4):
        chance, arguments = random.Random(seed), lists(seed, footprint)
        arguments |= {name: spoiled(arguments[name], chance, 0.2) for name in [*arguments][:3]}
        assert_is_coverage(composite(kernels, arguments)["value"][..., -1])

        arguments["transmittances"] = spoiled(torch.ones(2, 19, 21), chance, 0.5)
        blends = trace(0, 2**62, **kernels.leaves(arguments))
        for ids, end in zip(blends, (30, 19 * 21, 2), strict=True):
            assert ((ids >= 0) & (ids < end)).all()


@pytest.mark.parametrize("grid", [(1, 1, 1), (1, 300, 2), (16, 3, 5), (32768, 2, 1)])
def test_any_boxes_are_listed_as_the_reference_lists_them(kernels, grid):
    dice, chance = Dice(0), random.Random(0)
    sound = dice.uniform(-9, 60, 3, 40, 2), dice.uniform(0, 9, 3, 40, 2).int(), dice.normal(3, 40)
    given = [spoiled(x, chance, 0.3).to(kernels.device) for x in sound]
    got = splatwise.isect_tiles(*given, *grid)
    with splatwise.use_backend("reference"):
        torch.testing.assert_close(got, splatwise.isect_tiles(*given, *grid), rtol=0, atol=0)


def test_a_mask_may_be_a_view_of_any_bytes(cpu):
    dice = Dice(0)
    given = {"degrees_to_use": 1, "dirs": dice.normal(1500, 3), "coeffs": dice.normal(1500, 4, 3)}
    masks = (dice.uniform(0, 4, 1500).byte() * 84).view(torch.bool)
    got = cpu.call(splatwise.spherical_harmonics, **given, masks=masks)
    plain = masks.view(torch.uint8) != 0
    assert_identical(got, cpu.call(splatwise.spherical_harmonics, **given, masks=plain))


def test_ids_that_were_changed_in_place_stop_the_backward_pass(kernels):
    leaves = kernels.leaves(cloud(700, sh_degree=1))
    image, _, meta = splatwise.rasterization(**leaves, packed=True)
    given = without(leaves, "opacities", "colors", "sh_degree")
    _, _, ids, _, means2d, *_ = splatwise.fully_fused_projection(**given, covars=None, packed=True)
    for result, its_ids in [(image, meta["gaussian_ids"]), (means2d, ids)]:
        its_ids.zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            weighted_sum(result).backward()


def vast(*shape):
    return torch.zeros(()).expand(shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: draw(cloud(1) | {"colors": vast(1, 2**26)}), "colors .* at most 16384 channels"),
        (lambda: splatwise.spherical_harmonics(0, vast(3), vast(1, 2**31)), "coeffs .* at most"),
        (lambda: splatwise.spherical_harmonics(0, vast(3), vast(1, 0)), "a channel or more"),
        (lambda: splatwise.ssim(*vast(2, 1, 1, 2**29)), "image .* at most 16384 channels"),
        (lambda: splatwise.ssim(*vast(2, 1, 2**16, 1)), "side of image is 65536; expected 1 to"),
        (lambda: list_pairs(None, *vast(3, 0, 4), TileGrid(2, 2**15, 2**15)), "n_images is 2"),
    ],
)
def test_sizes_that_would_overflow_an_index_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_most_channels(cpu):
    scene = cloud(3, size=(3, 2), channels=16384, sh_degree=0)
    got = cpu.render(scene)
    assert_close(got, EXACT.render(scene))
    assert splatwise.ssim(got["image"][..., :1, :2000], got["image"][..., :1, :2000]) > 0.999


@pytest.mark.parametrize("column", [3, 9], ids=["opacity", "scale"])
def test_the_train_step_skips_a_gaussian_that_holds_nan(kernels, column):
    def step(backend, model, inputs):
        model.state.values[::2, column] = nan
        return train_step(backend, model, inputs)

    got = run(step)
    assert got["losses"].isfinite().all()
    assert not got["DRAWN"][::2].any()
    assert got["DRAWN"][1::2].any()
