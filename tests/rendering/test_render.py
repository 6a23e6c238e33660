"""`render`: the planes of a `Splats` from a `Camera`."""

import doctest
import math
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

import splatwise
from splatwise import Camera, InputError, Splats, Staging, render
from splatwise.ops import stages
from splatwise.rendering.planes import PLANES
from tests.harness import EXACT, assert_close, assert_identical, gradients, weighted_sum
from tests.modes import EXPECTED_DEPTH_TOLERANCE
from tests.scenes import Dice, cloud

ALL = (*PLANES, "features", "heat")
OPENCV = {
    "radial_coeffs": (-0.2, 0.05, 0, 0),
    "tangential_coeffs": (0.01, -0.02),
    "thin_prism_coeffs": (0.01, 0, -0.01, 0),
}
FIELDS = ("means", "quats", "log_scales", "opacity_logits", "sh0", "shN")


def tensors(count=150, flat=False, size=(45, 35)):
    scene, dice = cloud(count, sh_degree=2, size=size), Dice(3)
    return {
        "means": scene["means"],
        "quats": scene["quats"],
        "log_scales": scene["scales"].log()[:, : 3 - flat],
        "opacity_logits": scene["opacities"].logit(1e-4),
        "sh0": scene["colors"][:, :1],
        "shN": scene["colors"][:, 1:],
        "features": dice.normal(count, 5),
        "heat": dice.normal(count),
        "viewmat": scene["viewmats"][0],
        "K": scene["Ks"][0],
        "background": dice.uniform(0, 1, 3),
    }


def model_and_camera(given, antialiased=False, size=(45, 35), **lens):
    splats = Splats(
        *(given[name] for name in FIELDS),
        staging=Staging(antialiased=antialiased),
        attributes={name: given[name] for name in ("features", "heat")},
    )
    return splats, Camera(given["viewmat"], given["K"], *size, **lens)


def planes_of(view):
    return {name: x for name, x in vars(view).items() if name in PLANES} | view.attributes


def rendered(backend, given, planes=ALL, **options):
    """The planes, and the gradients of their weighted sum."""
    leaves = backend.leaves(given)
    with splatwise.use_backend(backend.name):
        splats, camera = model_and_camera(leaves, **options)
        drawn = planes_of(render(splats, camera, planes=planes, background=leaves["background"]))
    weighted_sum(*drawn.values()).backward()
    return {name: x.detach().cpu() for name, x in (drawn | gradients(leaves)).items()}


def by_hand(splats, camera, function=splatwise.rasterization, **options):
    arguments = {"colors": torch.cat([splats.sh0, splats.shN], 1), "sh_degree": splats.sh_degree}
    return function(
        *(splats.means, splats.quats, splats.log_scales.exp(), splats.opacity_logits.sigmoid()),
        viewmats=camera.viewmat[None],
        Ks=camera.K[None],
        width=camera.width,
        height=camera.height,
        **arguments | options,
    )


def doubles(given):
    return {name: x.double() for name, x in given.items()}


@pytest.mark.parametrize(
    ("flat", "options"),
    [(False, {}), (False, {"antialiased": True}), (False, {"fisheye": True}), (True, {})],
    ids=["3dgs", "antialiased", "fisheye", "2dgs"],
)
def test_planes_and_gradients_are_the_references(kernels, flat, options):
    got, want = (rendered(x, tensors(flat=flat), **options) for x in (kernels, EXACT))
    assert all(x.any() for x in want.values())
    assert_close(got, want, EXPECTED_DEPTH_TOLERANCE)


@pytest.mark.parametrize("flat", [False, True])
def test_the_gradients_are_those_of_finite_differences(flat):
    given = EXACT.leaves(tensors(4, flat, (9, 7)))

    def loss(*values):
        own = dict(zip(given, values, strict=True))
        splats, camera = model_and_camera(own, size=(9, 7))
        view = render(splats, camera, planes=ALL, background=own["background"])
        return weighted_sum(*planes_of(view).values())

    assert torch.autograd.gradcheck(loss, [*given.values()], fast_mode=True)


@pytest.mark.parametrize("antialiased", [False, True])
def test_it_draws_what_rasterization_does(antialiased):
    given = doubles(tensors())
    splats, camera = model_and_camera(given, antialiased)
    view = render(splats, camera, planes=ALL, background=given["background"], sh_degree=1)
    mode = {"rasterize_mode": "antialiased" if antialiased else "classic"}
    image, alpha, _ = by_hand(
        splats, camera, sh_degree=1, render_mode="RGB+ED", backgrounds=given["background"], **mode
    )
    extras = torch.column_stack([given["features"], given["heat"]])
    blended, _, _ = by_hand(splats, camera, colors=extras, sh_degree=None, **mode)
    want = {"color": image[0, ..., :3], "depth": image[0, ..., 3], "alpha": alpha[0, ..., 0]}
    want |= {"features": blended[0, ..., :5], "heat": blended[0, ..., 5:]}
    assert_close(planes_of(view), want, 1e-12)


def test_it_draws_what_rasterization_2dgs_does():
    splats, camera = model_and_camera(doubles(tensors(flat=True)))
    image, alpha, normals, _, distortion, median, _ = by_hand(
        splats, camera, splatwise.rasterization_2dgs, render_mode="RGB+ED"
    )
    want = {"color": image[0, ..., :3], "depth": image[0, ..., 3], "normals": normals[0]}
    scalars = {"alpha": alpha, "distortion": distortion, "median_depth": median}
    want |= {name: x[0, ..., 0] for name, x in scalars.items()}
    # The pose is a rotation only to float32's precision, which 2DGS's normals go through twice.
    assert_close(planes_of(render(splats, camera, planes=PLANES)), want, 1e-6)


def on_axis(depths, opacities, scales=(1.0, 1.0, 1.0), quat=(1.0, 0, 0, 0)):
    """Gaussians on the ray through the middle of a camera's only pixel."""
    count = len(depths)
    splats = Splats(
        torch.tensor([[0, 0, float(z)] for z in depths]),
        torch.tensor(quat).repeat(count, 1),
        torch.tensor(scales).log().repeat(count, 1),
        torch.tensor(opacities).logit(),
        torch.zeros(count, 1, 3),
        torch.zeros(count, 0, 3),
    )
    return splats, Camera(torch.eye(4), torch.tensor([[9, 0, 0.5], [0, 9, 0.5], [0, 0, 1]]), 1, 1)


def test_depths_of_three_gaussians_on_one_ray(backend):
    splats, camera = on_axis([5, 2, 3], [0.9, 0.4, 0.5])
    view = render(splats.to(backend.device), camera, planes=PLANES)
    near, middle, far = 0.4, 0.6 * 0.5, 0.3 * 0.9
    assert float(view.depth) == pytest.approx((2 * near + 3 * middle + 5 * far) / 0.97, 1e-4)
    assert float(view.median_depth) == 3
    spread = near * middle + 3 * near * far + 2 * middle * far
    assert float(view.distortion) == pytest.approx(2 * spread, 1e-4)


@pytest.mark.parametrize(
    ("scales", "normal"),
    [
        ((0.1, 1, 1), (-0.8, 0, -0.6)),
        ((1, 1, 0.1), (0.6, 0, -0.8)),
        ((1.0, 1, 1), (-0.8, 0, -0.6)),
        ((0.1, 1), (0.6, 0, -0.8)),
    ],
)
def test_a_normal_is_the_shortest_axis_in_the_world_and_faces_the_camera(scales, normal):
    half = -math.atan2(0.6, 0.8) / 2  # about y, which takes x to (0.8, 0, 0.6)
    splats, camera = on_axis([4], [0.7], scales, (math.cos(half), 0, math.sin(half), 0))
    from_behind = torch.tensor([[-1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 8], [0, 0, 0, 1]])
    for sign, seen_by in (1, camera), (-1, replace(camera, viewmat=from_behind)):
        view = render(splats, seen_by)
        torch.testing.assert_close(view.normals[0, 0], sign * view.alpha[0] * torch.tensor(normal))
        assert view.alpha > 0.5


@pytest.mark.parametrize(
    ("planes", "channels", "surface"),
    [
        (["color"], 3, False),
        (["alpha"], 1, False),
        (["depth", "color"], 4, False),
        (["normals"], 3, False),
        (["median_depth"], 1, True),
        (["distortion", "heat"], 2, True),
        (["features", "color", "color"], 8, False),
    ],
)
def test_only_what_is_asked_for_is_drawn_in_one_pass(planes, channels, surface):
    given = doubles(tensors(40))
    splats, camera = model_and_camera(given)
    with patch.object(stages, "composite", wraps=stages.composite) as spy:
        got = planes_of(render(splats, camera, planes=planes, background=given["background"]))
    ((_, inputs, raster, _),) = (call.args for call in spy.call_args_list)
    assert (inputs.colors.shape[1], raster.surface, set(got)) == (channels, surface, set(planes))
    everything = render(splats, camera, planes=ALL, background=given["background"])
    assert_close(planes_of(everything), got, 1e-12)


def test_a_plane_that_was_not_drawn_says_how_to_get_it():
    view = render(*model_and_camera(tensors(5)))
    with pytest.raises(AttributeError, match="no distortion; name it in `planes`"):
        view.distortion  # noqa: B018


@pytest.mark.parametrize("lens", [OPENCV, {"model": "ortho"}])
def test_the_cameras_lens_is_honoured(lens):
    splats, camera = model_and_camera(doubles(tensors()), **lens)
    options = {
        name: torch.tensor([x], dtype=torch.float64) for name, x in lens.items() if name != "model"
    }
    image, _, _ = by_hand(splats, camera, camera_model=camera.model, **options)
    torch.testing.assert_close(render(splats, camera).color, image[0])


def test_through_parallel_rays_a_normal_faces_along_the_axis():
    splats, camera = on_axis([1], [0.7], (1, 1, 0.1), (0.92388, 0, 0.38268, 0))
    splats.means[0, 0] = -5  # so far aside that the eye is on its other side
    camera = replace(
        camera, K=camera.K + torch.tensor([[0, 0, 45], [0] * 3, [0] * 3]), model="ortho"
    )
    assert render(splats, camera).normals[0, 0, 2] < -0.4


def test_coefficients_of_zero_leave_a_pinhole_ideal():
    splats, camera = model_and_camera(tensors(flat=True))
    zeros = replace(camera, radial_coeffs=(0, 0, 0, 0))
    assert_identical(planes_of(render(splats, zeros)), planes_of(render(splats, camera)))


@pytest.mark.parametrize("radial", [(0.0, 0, 0, 0), (-0.05, 0.002, 0, 0), (-0.2, 0, 0, 0)])
def test_a_fisheye_sorts_by_distance_and_is_black_beyond_its_reach(radial):
    given = doubles(tensors())
    given["K"][[0, 1], [0, 1]] = 12
    given["viewmat"][2, 3] = 1
    splats, camera = model_and_camera(given, fisheye=True, radial_coeffs=radial)
    view = render(splats, camera, planes=ALL, background=given["background"])
    image, _, _ = by_hand(
        *(splats, camera),
        camera_model="fisheye",
        radial_coeffs=torch.tensor([radial], dtype=torch.float64),
        global_z_order=False,
        backgrounds=given["background"],
    )
    pixels = torch.cartesian_prod(torch.arange(35), torch.arange(45)).flip(1).view(35, 45, 2) + 0.5
    seen = camera.rays(pixels.double())[..., 2] > math.cos(math.radians(85))
    assert 0.1 < seen.float().mean() < 0.8
    torch.testing.assert_close(view.color[seen], image[0][seen])
    assert not any(x[~seen].any() for x in planes_of(view).values())


def test_the_near_plane_follows_the_scene_scale():
    splats, camera = on_axis([0.005], [0.5], (1e-3,) * 3)
    alphas = [float(render(splats, camera, scene_scale=x).alpha) for x in (1, 0.1)]
    assert alphas == [0, pytest.approx(0.5, 1e-4)]


@pytest.mark.parametrize("flat", [False, True], ids=["3dgs", "2dgs"])
def test_an_empty_model_shows_the_background(backend, flat):
    splats, camera = model_and_camera(backend.leaves(tensors(0, flat)))
    drawn = planes_of(render(splats, camera, planes=ALL, background=(1, 0, 0.5)))
    assert (drawn.pop("color").cpu() == torch.tensor([1, 0, 0.5])).all()
    assert not any(x.any() for x in drawn.values())


def test_broken_gaussians_leave_the_rest_and_the_camera_their_gradients(cpu):
    given = tensors()
    given["means"][0], given["quats"][1] = torch.nan, 0
    assert all(x.isfinite().all() for x in rendered(cpu, given).values())


@pytest.mark.parametrize("flat", [False, True])
def test_the_bits_do_not_depend_on_the_threads(set_threads, cpu, flat):
    results = []
    for threads in (1, 3):
        set_threads(threads)
        results.append(rendered(cpu, tensors(40_000, flat)))
    assert_identical(*results)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"planes": ["colour"]}, ValueError, "'colour'; expected one of 'color', .*'heat'"),
        ({"planes": "color"}, TypeError, "planes is a string"),
        ({"planes": []}, ValueError, "planes is empty"),
        ({"planes": ["label"]}, TypeError, "attribute 'label' has type torch.int64"),
        ({"background": (1, 1)}, ValueError, r"background has shape \[2\]"),
        ({"sh_degree": 3}, ValueError, "sh_degree is 3; expected 0 to 2"),
        ({"scene_scale": 0}, ValueError, "scene_scale is 0"),
        ({"scene_scale": math.nan}, ValueError, "scene_scale is nan"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    splats, camera = model_and_camera(tensors(5))
    splats = replace(splats, attributes=splats.attributes | {"label": torch.arange(5)})
    with pytest.raises(error, match=message):
        render(splats, camera, **options)


@pytest.mark.parametrize(("lens", "word"), [({"fisheye": True}, "fisheye"), (OPENCV, "distorted")])
def test_discs_need_an_ideal_pinhole(lens, word):
    with pytest.raises(InputError, match=f"needs an ideal pinhole, but this camera is {word}"):
        render(*model_and_camera(tensors(5, flat=True), **lens))


def test_the_docstrings_example_runs():
    (example,) = doctest.DocTestFinder().find(render, globs={})
    with torch.random.fork_rng():
        failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
