"""What the arguments mean. All back ends share this layer, so comparing them cannot check it."""

import pytest
import torch

import splatwise
from splatwise.utils import depth_to_normal
from tests.harness import Backend, assert_close, assert_identical, draw, gradients, weighted_sum
from tests.modes import in_mode
from tests.scenes import cloud, converted, pile

CPU = Backend("cpu")


def meta_of(backend, scene, **options):
    meta = draw(backend.leaves(scene | options | {"packed": False}))[1]
    return {name: meta[name].detach().cpu()[0] for name in ("radii", "depths")}


@pytest.mark.parametrize("mode", ["", "ut", "2dgs"])
def test_the_planes_and_the_radius_clip_cull_what_they_name(backend, mode):
    scene = in_mode(mode, pile(60, opacity=0.5, scale=1.5, size=(9, 9)))
    radii, depths = meta_of(backend, scene).values()
    clip = float(radii.amax(1).median())
    for options, kept in [
        ({"near_plane": 2.5}, depths >= 2.5),
        ({"far_plane": 3.5}, depths <= 3.5),
        ({"radius_clip": clip}, (radii > clip).any(1)),
    ]:
        assert radii.all()
        assert 0 < kept.sum() < 60
        assert torch.equal(meta_of(backend, scene, **options)["radii"], radii * kept[:, None])


@pytest.mark.parametrize("mode", ["classic", "antialiased"])
def test_the_blur_widens_a_gaussian_and_antialiasing_keeps_its_total(backend, mode):
    scene = pile(1, opacity=0.9, scale=1, size=(9, 9), spread=0)
    scene["scales"] = scene["means"][:, 2:].repeat(1, 3) / 25  # two pixels
    offsets = torch.arange(9) - 4
    want = 0.9 * (-(offsets**2 + offsets[:, None] ** 2) / (2 * (4 + 1.5))).exp()
    want *= 4 / (4 + 1.5) if mode == "antialiased" else 1
    got = backend.render(scene, eps2d=1.5, rasterize_mode=mode)
    assert_close(got, {"alpha": want[None, ..., None]}, 1e-5)


@pytest.mark.parametrize(
    ("settings", "drawn"),
    [
        ({}, False),
        ({"in_image_margin_factor": 0.5}, True),
        ({"require_all_sigma_points_valid": False}, True),
    ],
)
@pytest.mark.no_webgpu
def test_unscented_points_beyond_the_margin_cull_a_gaussian(backend, settings, drawn):
    scene = pile(1, opacity=0.5, scale=1, size=(10, 10), spread=0)
    scene["scales"] = scene["means"][:, 2:].repeat(1, 3) * torch.tensor([0.1, 0.01, 0.01])
    scene["quats"] = torch.tensor([[1.0, 0, 0, 0]])  # two points land 3.7 pixels outside
    ut_params = splatwise.UnscentedTransformParameters(alpha=1, **settings)
    assert meta_of(backend, scene, with_ut=True, ut_params=ut_params)["radii"].any() == drawn


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "dense"])
@pytest.mark.parametrize("per_camera", [False, True])
@pytest.mark.parametrize("mode", ["opencv", "eval3d normals ut rolling", "2dgs"])
def test_each_image_of_a_batch_is_as_if_drawn_alone(mode, per_camera, packed):
    scene = cloud(30, 2, batch=(2,), sh_degree=1, per_camera=per_camera, backgrounds=True)
    scene = in_mode(mode, scene) | {"packed": packed}
    together, _ = draw(scene)
    for batch, camera in [(0, 1), (1, 0), (1, 1)]:
        own = converted(scene, lambda x, batch=batch: x[batch])
        own |= {k: x[[camera]] for k, x in own.items() if torch.is_tensor(x) and len(x) == 2}
        want = {name: x[batch, [camera]] for name, x in together.items()}
        assert_close(draw(own)[0], want, 1e-5)


@pytest.mark.parametrize(
    ("mode", "both", "summed", "expected"),
    [("", "RGB+", "D", "ED"), ("2dgs", "RGB+", "D", "ED"), ("eval3d", "RGB-", "d", "Ed")],
)
def test_the_render_modes_are_parts_of_one_another(mode, both, summed, expected):
    scene = in_mode(mode, cloud(30, 2, backgrounds=True))

    def image(render_mode):
        return draw(scene | {"render_mode": render_mode})[0]["image"]

    alpha = draw(scene)[0]["alpha"]
    torch.testing.assert_close(image(expected) * alpha, image(summed))
    for depth in (summed, expected):
        torch.testing.assert_close(image(both + depth), torch.cat([image("RGB"), image(depth)], -1))


def test_under_a_rolling_shutter_colours_are_seen_from_halfway():
    scene = in_mode("ut rolling", cloud(30, sh_degree=2))
    eyes = [scene[name][0].inverse()[:3, 3] for name in ("viewmats", "viewmats_rs")]
    values = splatwise.spherical_harmonics(2, scene["means"] - sum(eyes) / 2, scene["colors"])
    want, _ = draw(scene | {"colors": (values + 0.5).relu(), "sh_degree": None})
    assert_close(draw(scene)[0], want, 1e-5)


@pytest.mark.parametrize("depth_mode", ["expected", "median"])
def test_normals_come_from_the_depth_that_is_named(depth_mode):
    scene = cloud(60, 2)
    image, _, _, got, _, median, _ = splatwise.rasterization_2dgs(
        **scene, render_mode="RGB+ED", depth_mode=depth_mode
    )
    depth = median if depth_mode == "median" else image[..., 3:]
    want = depth_to_normal(depth, scene["viewmats"].inverse(), scene["Ks"])
    assert_close({"normals": got}, {"normals": want}, 1e-5)


def test_discs_may_have_two_scales():
    scene = in_mode("2dgs", cloud(30))
    want = CPU.render(scene)
    want["d_scales"] = want["d_scales"][:, :2]
    assert_identical(CPU.render(scene, scales=scene["scales"][:, :2]), want)


@pytest.mark.parametrize("mode", ["", "eval3d normals", "2dgs"])
def test_results_may_be_masked_in_place(backend, mode):
    """As gsplat's own trainer does."""

    def run(prepare):
        leaves = backend.leaves(in_mode(mode, cloud(20, size=(9, 7), backgrounds=True)))
        planes = [prepare(x) for x in draw(leaves)[0].values()]
        for plane in planes:
            plane[:, :3] = 0
        weighted_sum(*planes).backward()
        return gradients(leaves)

    assert_identical(run(lambda x: x), run(torch.clone))
