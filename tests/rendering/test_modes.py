"""Lenses, shutters, evaluation along rays and surfels: gradients, and kernels against equations."""

import functools
import random
from dataclasses import replace

import pytest
import torch

import splatwise
from tests.harness import (
    EXACT,
    PLANES,
    assert_close,
    assert_identical,
    draw,
    gradients,
    weighted_sum,
    without,
)
from tests.modes import FAMILIES, in_mode, tolerance_of
from tests.scenes import cloud, pile

MODES = [
    *("covars", "covars=6 antialiased", "radial_order"),
    *("ortho", "opencv", "fisheye", "ftheta=0", "ftheta=1"),
    *("ut", "ut ortho", "ut opencv", "ut fisheye antialiased", "ut ftheta"),
    *("ut rolling=0", "ut rolling=3 opencv"),
    *("eval3d", "eval3d ut normals show=RGB-Ed", "eval3d opencv show=d", "eval3d fisheye"),
    *("eval3d ftheta=0", "eval3d ftheta=1 show=Ed", "eval3d ortho hit normals"),
    *("eval3d ut rolling=1", "eval3d ut rolling=2 fisheye hit"),
    *("2dgs show=RGB", "2dgs packed show=RGB+ED", "2dgs intersection", "2dgs intersection show=D"),
]


@pytest.mark.parametrize("mode", MODES)
def test_the_reference_passes_gradcheck(mode):
    scene = in_mode(mode, cloud(8, 2, size=(9, 7), sh_degree=1, backgrounds=True))
    scene = replace(EXACT, calibrates_rays=True).leaves(scene)
    names = [name.removeprefix("d_") for name in gradients(scene)]
    assert draw(scene)[0]["alpha"].max() > 0.1

    def loss(*inputs):
        return weighted_sum(*draw(scene | dict(zip(names, inputs, strict=True)))[0].values())

    inputs = [scene[name] for name in names]
    with splatwise.use_backend("reference"), torch.random.fork_rng():
        torch.manual_seed(0)
        assert torch.autograd.gradcheck(loss, inputs, fast_mode=True)


@pytest.mark.parametrize("depth_mode", ["expected", "median"])
def test_the_normals_from_depth_pass_gradcheck(depth_mode):
    scene = EXACT.leaves(pile(6, opacity=0.4, scale=9.0, size=(5, 4)))

    def normals(means, quats, viewmats, Ks):
        moved = scene | {"means": means, "quats": quats, "viewmats": viewmats, "Ks": Ks}
        options = {"render_mode": "RGB+ED", "depth_mode": depth_mode, "depth_at": "intersection"}
        return splatwise.rasterization_2dgs(**moved, **options)[3]

    inputs = [scene[name] for name in ("means", "quats", "viewmats", "Ks")]
    assert normals(*inputs).any()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        assert torch.autograd.gradcheck(normals, inputs, fast_mode=True)


@functools.cache
def exact(reference, build, *arguments):
    scene = build(*arguments)
    return scene, reference.render(scene)


def check(kernels, build, *arguments, conditioning=1):
    reference = replace(EXACT, calibrates_rays=kernels.calibrates_rays)
    scene, want = exact(reference, build, *arguments)
    assert want["d_means"].any()
    got, tolerance = kernels.render(scene), tolerance_of(scene)
    # A blend at the 1/255 edge may flip, and in so small a picture one pixel shows in every sum.
    flipped = (got["alpha"] - want["alpha"]).abs() > tolerance / 3
    assert flipped.sum() <= 2
    if flipped.any():

        def loss(*planes):
            return weighted_sum(*(x * ~flipped.to(x.device) for x in planes))

        got, want = (
            {name: x * ~flipped if name in PLANES else x for name, x in each.items()}
            for each in (kernels.render(scene, loss), reference.render(scene, loss))
        )
    if "d_scales" in want:  # by the logarithm: along a very thin axis, rounding grows as 1 / scale
        got, want = (x | {"d_scales": x["d_scales"] * scene["scales"]} for x in (got, want))
    assert_close(got, want, conditioning * tolerance)


def plain(mode):
    return in_mode(mode, cloud(100, 2, size=(70, 45), sh_degree=1, backgrounds=True))


@pytest.mark.parametrize("mode", MODES)
def test_values_and_gradients(kernels, mode):
    check(kernels, plain, mode)


@pytest.mark.parametrize("mode", [mode for mode in MODES if "eval3d" in mode])
def test_rays_pass_a_gradient_to_the_intrinsics(kernels, mode):
    check(replace(kernels, calibrates_rays=True), plain, mode)


@pytest.mark.parametrize("mode", MODES)
def test_the_intrinsics_pass_gradcheck_entry_by_entry(mode):
    """Beside the other inputs their small gradient could hide."""
    scene = EXACT.leaves(in_mode(mode, cloud(8, 1, size=(9, 7))))

    def loss(Ks):
        return weighted_sum(*draw(scene | {"Ks": Ks})[0].values())

    Ks = scene["Ks"].requires_grad_()
    assert torch.autograd.gradcheck(loss, [Ks])
    (gradient,) = torch.autograd.grad(loss(Ks), Ks)
    focal = "ftheta" not in mode
    assert (gradient[0] != 0).tolist() == [[focal, 0, 1], [0, focal, 1], [0, 0, 0]]


@pytest.mark.parametrize("mode", ["", "opencv"])
def test_a_held_jacobian_follows_the_intrinsics(kernels, mode):
    scene = in_mode(f"zoom=3 {mode}", cloud(60, 3))
    scene = without(scene, "opacities", "colors", "sh_degree") | {"covars": None}
    scene["Ks"][:, :2, 2] = torch.tensor([20.0, 15.0])

    def conics(**arguments):
        radii, means2d, _, conics, _ = splatwise.fully_fused_projection(**arguments)
        held = (radii[..., 0] > 0) & (means2d[..., 0] > 1.15 * scene["width"])
        assert held.sum() > 3
        return conics * held[..., None]

    assert_close(kernels.call(conics, **scene), EXACT.call(conics, **scene))


@pytest.mark.parametrize("mode", ["", "ut", "2dgs"])
def test_learning_the_intrinsics_changes_no_other_result(kernels, mode):
    leaves = kernels.leaves(plain(mode))
    leaves["Ks"].requires_grad_(False)
    with splatwise.use_backend(kernels.name):
        weighted_sum(*draw(leaves)[0].values()).backward()
    want = {name: x.cpu() for name, x in gradients(leaves).items()}
    assert_close(kernels.render(plain(mode)), want, 1e-5)


def mixed(seed):
    pick = random.Random(seed).choice
    words = [pick(["dense", "packed"]), f"tile={pick([7, 11, 16, 16, 33, 100])}"]
    lenses = ["", "ortho", "opencv", "fisheye", "zoom=0.3 fisheye", "ftheta=0", "zoom=0.4 ftheta=1"]
    shows = ["RGB", "D", "ED", "RGB+D", "RGB+ED"]
    if seed % 3 == 0:
        words += ["2dgs", pick(["", "intersection"]), pick(["", "absgrad"]), pick(["", "zoom=0.4"])]
    else:
        words += [pick(lenses), pick(["", "antialiased"]), pick(["", "radial_order"])]
        projections = ["", "ut", f"ut rolling={pick(range(4))}"]
        if seed % 3 == 1:
            words += ["eval3d", pick(projections), pick(["", "normals"])]
            shows += ["d", "Ed", "RGB-d", "RGB-Ed"]
        else:
            words += [pick([*projections, "covars", "covars=6"]), pick(["", "absgrad"])]
    scene = cloud(
        pick([17, 50, 90]),
        pick([1, 2]),
        batch=pick([(), (), (2,)]),
        size=pick([(33, 65), (65, 34), (41, 19)]),
        channels=pick([1, 3, 6]),
        sh_degree=pick([None, 2]),
        per_camera=pick([False, True]),
        backgrounds=pick([False, True]),
        seed=seed,
    )
    return in_mode(" ".join([*words, f"show={pick(shows)}"]), scene)


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.no_webgpu
def test_a_random_mix_of_options(kernels, seed):
    check(kernels, mixed, seed)


def awkward(mode, shape):
    """One large tile, so that only the kernels' own bounds keep a splat from any pixel."""
    scene = cloud(40, size=(97, 70), seed=3) | {"tile_size": 128}
    if shape == "flat":
        scene["scales"][:, 2] = 1e-5
    elif shape == "needles":
        scene["scales"] *= torch.tensor([8, 0.1, 0.1])
    elif shape == "close":  # some hold the eye, or cross the plane of the camera
        scene["viewmats"][:, 2, 3] = 0.7
    elif shape == "edge-on":
        eye = scene["viewmats"][0].inverse()[:3, 3]
        towards = torch.nn.functional.normalize(scene["means"] - eye, dim=-1)
        # The shortest turn from +X to that direction, a little disturbed.
        x, y, z = towards.T
        scene["quats"] = torch.stack([1 + x, 0 * x, -z, y], -1) + 0.01 * scene["quats"]
    return in_mode(mode, scene)


@pytest.mark.parametrize("shape", ["flat", "needles", "close", "edge-on"])
@pytest.mark.parametrize(
    "mode",
    ["2dgs intersection", "eval3d hit", "eval3d zoom=0.2 fisheye", "eval3d zoom=0.5 opencv"],
)
def test_skipping_blocks_never_cuts_a_blend(kernels, mode, shape):
    # A ray that grazes a disc meets it at a place that float32 fixes less well, on any back end.
    check(kernels, awkward, mode, shape, conditioning=3 if "2dgs" in mode else 1)


@pytest.mark.parametrize("mode", [*FAMILIES, "opencv", "ftheta"])
def test_inference_mode_gives_the_same_planes(backend, mode):
    scene = in_mode(mode, cloud(20, size=(16, 12)))
    with torch.inference_mode():
        planes, _ = draw(backend.leaves(scene))
    assert_identical(backend.render(scene), {name: x.cpu() for name, x in planes.items()})


@pytest.mark.parametrize("mode", ["", "covars", "eval3d normals", "2dgs"])
def test_sparse_gradients_hold_the_rows_that_are_drawn(backend, mode):
    scene = in_mode(mode, cloud(40, 2, size=(16, 12), sh_degree=1)) | {"packed": True}
    got, want = backend.render(scene, sparse_grad=True), backend.render(scene)
    drawn = draw(backend.leaves(scene))[1]["gaussian_ids"].unique().cpu()
    assert len(drawn) < 40
    for name in {"d_means", "d_quats", "d_scales", "d_covars"} & set(want):
        assert torch.equal(got[name].coalesce().indices()[0], drawn)
        got[name] = got[name].to_dense()
    assert_close(got, want, 1e-6)


def test_the_tuning_arguments_change_nothing(backend):
    scene = cloud(20, size=(16, 12), channels=7)
    assert_identical(backend.render(scene, channel_chunk=2, segmented=True), backend.render(scene))


def test_covariances_draw_as_their_factors_do(backend):
    scene = cloud(40, size=(16, 12))
    want = without(backend.render(scene), "d_quats", "d_scales")
    for mode in ("covars", "covars=6"):
        assert_close(backend.render(in_mode(mode, scene)), want)


@pytest.mark.parametrize(
    ("mode", "options", "message"),
    [
        ("hit", {}, "needs with_eval3d"),
        ("normals", {}, "needs with_eval3d"),
        ("eval3d absgrad", {}, "absgrad"),
        ("covars eval3d", {}, "not covars"),
        ("covars ut", {}, "covars cannot"),
        ("rolling", {}, "needs with_ut"),
        ("ut rolling", {"viewmats_rs": None}, "viewmats_rs"),
        ("ut rolling", {"rolling_shutter": splatwise.RollingShutterType.GLOBAL}, "is GLOBAL"),
        ("opencv ortho", {}, "radial_coeffs does not apply"),
        ("opencv fisheye", {}, "tangential_coeffs does not apply"),
        ("fisheye", {"radial_coeffs": torch.zeros(1, 6)}, r"radial_coeffs has shape \[1, 6\]"),
        ("", {"camera_model": "ftheta"}, "ftheta_coeffs is None"),
        ("", {"ut_params": splatwise.UnscentedTransformParameters()}, "needs with_ut"),
        ("ut", {"ut_params": splatwise.UnscentedTransformParameters(alpha=0)}, "alpha != 0"),
        ("dense", {"sparse_grad": True}, "needs packed"),
        ("", {"distributed": True}, "init_process_group"),
        ("2dgs show=RGB", {"distloss": True}, "distloss needs"),
        ("2dgs hit", {}, "render_mode is 'RGB-d'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(mode, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(in_mode(mode, cloud(5)) | options)


def test_surfels_warn_of_a_blur_that_they_do_not_have():
    with pytest.warns(UserWarning, match="eps2d has no effect"):
        splatwise.rasterization_2dgs(**cloud(5), eps2d=0.1)
