"""`Backend.composite` as the training step calls it: the surface's planes, and AbsGS for discs."""

from dataclasses import replace

import pytest
import torch

import splatwise
from splatwise.backends import backend_for
from splatwise.backends.interface import PLANES, Feature, Footprint, RasterInputs, RasterSettings
from splatwise.backends.rows import Rows
from splatwise.core.rules import MAX_ALPHA, MIN_ALPHA, SURFEL_FILTER
from splatwise.ops.conics import factors_of
from tests.harness import EXACT, Backend, assert_close, assert_identical, weights, without
from tests.scenes import Dice, cloud, pile

CONIC, SURFEL = Footprint.CONIC, Footprint.SURFEL
GRADIENTS = ("d_means2d", "d_shapes", "d_opacities", "d_colors", "d_backgrounds")


def on_screen(scene, footprint, channels):
    """The scene's splats, with random channels before their depth, and how to draw them."""
    function = splatwise.rasterization if footprint is CONIC else splatwise.rasterization_2dgs
    with splatwise.use_backend("reference"):
        meta = function(**scene, packed=False)[-1]
    images, count = meta["depths"].shape
    shapes = meta["conics" if footprint is CONIC else "ray_transforms"]
    means2d, shapes, opacities, depths, radii = (
        x.flatten(0, 1).contiguous()
        for x in (meta["means2d"], shapes, meta["opacities"], meta["depths"], meta["radii"])
    )
    shapes = factors_of(shapes) if footprint is CONIC else shapes
    dice = Dice(5)
    colors = torch.column_stack([dice.normal(len(depths), channels - 1), depths])
    inputs = RasterInputs(means2d, shapes, opacities, colors, dice.normal(images, channels))
    size = scene["width"], scene["height"], 16
    return inputs, RasterSettings(*size, depths, radii, footprint=footprint), (1, images, count)


def composited(backend, drawing, losses=PLANES, **options):
    """The planes, and the gradients of a weighted sum of those named in `losses`."""
    inputs, raster, counts = drawing
    inputs = RasterInputs(
        *(x.detach().to(backend.device, backend.dtype).requires_grad_() for x in inputs[:5])
    )
    depths, radii = raster.depths.to(backend.device), raster.radii.to(backend.device)
    raster = replace(raster, depths=depths, radii=radii, **options)
    needs = [Feature.SURFELS] * (raster.footprint is SURFEL)
    with splatwise.use_backend(backend.name), torch.no_grad():
        stages = backend_for(inputs.means2d, *needs)
        planes, pullback = stages.composite(inputs, raster, Rows.dense(*counts, depths.device))
        d_planes = [
            weights(x.shape, seed).to(x) if PLANES[seed] in losses else None
            for seed, x in enumerate(planes)
        ]
        *gradients, _, _, absgrad = pullback(*d_planes)
    results = dict(zip(PLANES, planes, strict=False)) | dict(zip(GRADIENTS, gradients, strict=True))
    results |= {} if absgrad is None else {"absgrad": absgrad}
    return {name: x.detach().cpu() for name, x in results.items()}


def words(text):
    return dict.fromkeys(text.split(), True)


@pytest.mark.parametrize(
    ("footprint", "channels", "options"),
    [
        (CONIC, 7, ""),
        (CONIC, 7, "absgrad"),
        (CONIC, 1, "surface"),
        (CONIC, 3, "surface absgrad"),
        (CONIC, 4, "surface"),
        (CONIC, 4, "surface absgrad"),
        (CONIC, 7, "surface"),
        (CONIC, 7, "surface absgrad"),
        (CONIC, 13, "surface absgrad"),
        (SURFEL, 3, ""),
        (SURFEL, 3, "absgrad whole_absgrad"),
        (SURFEL, 4, "absgrad"),
        (SURFEL, 4, "hit_depth absgrad whole_absgrad"),
        (SURFEL, 4, "surface absgrad whole_absgrad"),
        (SURFEL, 7, "surface"),
        (SURFEL, 7, "surface absgrad whole_absgrad"),
        (SURFEL, 7, "surface hit_depth absgrad whole_absgrad"),
        (SURFEL, 13, "surface absgrad whole_absgrad"),
    ],
)
def test_planes_and_gradients_are_the_references(kernels, footprint, channels, options):
    drawing = on_screen(cloud(cameras=2), footprint, channels)
    got, want = (composited(x, drawing, **words(options)) for x in (kernels, EXACT))
    assert got.keys() == want.keys()
    assert ("median" in got, "absgrad" in got) == ("surface" in options, "absgrad" in options)
    assert_close(got, want)


@pytest.mark.parametrize("loss", ["distortion", "median"])
def test_each_plane_of_the_surface_has_its_own_gradient(kernels, loss):
    drawing = on_screen(cloud(), CONIC, 7)
    got, want = (composited(x, drawing, [loss], surface=True) for x in (kernels, EXACT))
    assert want["d_colors"][:, -1].any()
    assert_close(got, want)


def test_the_surface_of_a_deep_pile_ends_where_its_pixels_stop(kernels):
    drawing = on_screen(pile(700, opacity=0.05, scale=4.0, size=(20, 18), spread=4), CONIC, 4)
    got, want = (composited(x, drawing, surface=True) for x in (kernels, EXACT))
    assert_close(got, want)


@pytest.mark.parametrize("footprint", [CONIC, SURFEL])
def test_a_surface_that_no_loss_reads_changes_nothing(backend, footprint):
    drawing = on_screen(cloud(), footprint, 4)
    plain = composited(backend, drawing, absgrad=True)
    unread = composited(backend, drawing, PLANES[:2], absgrad=True, surface=True)
    assert plain.keys() == without(unread, "distortion", "median").keys()
    assert_identical(unread, plain)


@pytest.mark.slow
@pytest.mark.parametrize("channels", [3, 7])
def test_in_parts_webgpu_draws_the_same_surface(device, channels):
    """These limits ask for several chunks, windows, slabs and dispatches."""
    drawing = on_screen(pile(600, opacity=0.03, scale=3.0, size=(20, 9), spread=8), CONIC, channels)
    whole = composited(Backend("webgpu"), drawing, surface=True, absgrad=True)
    with device.restricted(words=2048, groups=2):
        parts = composited(Backend("webgpu"), drawing, surface=True, absgrad=True)
    assert_identical(parts, {name: whole[name] for name in PLANES})
    assert_close(parts, whole, 1e-5)


@pytest.mark.parametrize("footprint", [CONIC, SURFEL])
def test_the_surface_does_not_depend_on_the_threads(cpu, set_threads, footprint):
    drawing, results = on_screen(cloud(3000, 3), footprint, 7), []
    for threads in (1, 3):
        set_threads(threads)
        results.append(composited(cpu, drawing, **words("surface absgrad whole_absgrad")))
    assert_identical(*results)


def test_rays_have_no_surface():
    with pytest.raises(ValueError, match="only of conics and surfels"):
        RasterSettings(4, 4, 16, torch.empty(0), footprint=Footprint.RAY, surface=True)


def pixel_of_shifted_discs(pixel, shifts, inputs, hit_depth):
    """One pixel's channels and alpha, from discs in drawing order, each ray solved for its hit."""
    color, transmittance = 0, 1
    for shift, centre, transform, opacity, channels in zip(shifts, *inputs[:4], strict=True):
        moved = torch.cat([transform[:2] + shift[:, None] * transform[2], transform[2:]])
        hit = torch.linalg.solve(moved, torch.cat([pixel, pixel.new_ones(1)]))  # (u, v, 1) / depth
        on_disc = (hit[:2] / hit[2]).square().sum()
        filtered = SURFEL_FILTER * (pixel - centre - shift).square().sum()
        alpha = (opacity * torch.exp(-on_disc.minimum(filtered) / 2)).clamp(max=MAX_ALPHA)
        if hit_depth and on_disc <= filtered:
            channels = torch.cat([channels[:-1], 1 / hit[2:]])
        alpha = alpha * (alpha >= MIN_ALPHA)
        color, transmittance = color + transmittance * alpha * channels, transmittance * (1 - alpha)
    return color + transmittance * inputs.backgrounds[0], 1 - transmittance


@pytest.mark.parametrize("hit_depth", [False, True])
def test_the_whole_absgrad_is_of_a_shift_of_the_disc(hit_depth):
    scene = pile(5, opacity=0.6, scale=1.2, size=(7, 6), spread=2)
    scene["means"] = scene["means"][scene["means"][:, 2].argsort()]
    drawing = on_screen(scene, SURFEL, 4)
    got = composited(EXACT, drawing, hit_depth=hit_depth, absgrad=True, whole_absgrad=True)

    inputs = RasterInputs(*(x.double() for x in drawing[0][:5]))
    d_image, d_alpha = weights((6, 7, 4), 0), weights((6, 7), 1)
    per_pixel = []
    for y, x in torch.cartesian_prod(torch.arange(6), torch.arange(7)):
        shifts = torch.zeros_like(inputs.means2d, requires_grad=True)
        pixel = torch.stack([x, y]).double() + 0.5
        color, alpha = pixel_of_shifted_discs(pixel, shifts, inputs, hit_depth)
        loss = (color * d_image[y, x]).sum() + alpha * d_alpha[y, x]
        per_pixel += torch.autograd.grad(loss, shifts)
    per_pixel = torch.stack(per_pixel)
    torch.testing.assert_close(got["absgrad"], per_pixel.abs().sum(0))
    of_disc = (got["d_shapes"][:, :2] * inputs.shapes[:, 2:]).sum(-1)
    assert of_disc.any()
    assert got["d_means2d"].any()
    torch.testing.assert_close(got["d_means2d"] + of_disc, per_pixel.sum(0))
