"""Inria's interface and gsplat's wrappers of it, held to `rasterization`."""

import pytest
import torch
from torch.testing import assert_close

import splatwise
from splatwise.core.geometry import upper_triangle
from splatwise.rendering.inria import GaussianRasterizationSettings, GaussianRasterizer
from tests.scenes import PER_GAUSSIAN, Dice, centred, cloud, pile, subset
from tests.support import relative_error


def settings_of(scene, **changes):
    """As Inria's trainer gives a camera: transposed, and through clip space."""
    width, height, view = scene["width"], scene["height"], scene["viewmats"][0]
    (fx, _, cx), (_, fy, cy), _ = scene["Ks"][0].tolist()
    to_clip = torch.tensor(
        [
            [2 * fx / width, 0, 2 * cx / width - 1, 0],
            [0, 2 * fy / height, 2 * cy / height - 1, 0],
            [0, 0, 1.0001, -0.01],
            [0, 0, 1, 0],
        ]
    )
    return GaussianRasterizationSettings(
        image_height=height,
        image_width=width,
        tanfovx=width / fx / 2,
        tanfovy=height / fy / 2,
        bg=scene.get("backgrounds", torch.zeros(1, 3))[0],
        scale_modifier=1.0,
        viewmatrix=view.T,
        projmatrix=view.T @ to_clip.T,
        sh_degree=scene.get("sh_degree") or 0,
        campos=view.inverse()[:3, 3],
        prefiltered=False,
        debug=False,
    )._replace(**changes)


def draw(scene, settings=None, **changes):
    arguments = {
        "means3D": scene["means"],
        "means2D": torch.zeros_like(scene["means"]),
        "opacities": scene["opacities"][:, None],
        "colors_precomp" if scene.get("sh_degree") is None else "shs": scene["colors"],
        "scales": scene["scales"],
        "rotations": scene["quats"],
    }
    return GaussianRasterizer(settings or settings_of(scene))(**arguments | changes)


@pytest.mark.parametrize("antialiasing", [None, False, True])
@pytest.mark.parametrize("sh_degree", [None, 2])
def test_values_and_gradients_are_rasterizations(sh_degree, antialiasing):
    scene = cloud(sh_degree=sh_degree, backgrounds=True)
    leaves = [scene[name].requires_grad_() for name in PER_GAUSSIAN]
    screen = torch.zeros(150, 3, requires_grad=True)
    settings = settings_of(scene, antialiasing=antialiasing)
    image, radii, *more = draw(scene, settings, means2D=screen)
    mode = "antialiased" if antialiasing else "classic"
    want, _, meta = splatwise.rasterization(
        **scene, near_plane=0.2, packed=False, rasterize_mode=mode
    )
    assert len(more) == (antialiasing is not None)
    assert relative_error(image, want[0].permute(2, 0, 1)) < 1e-5
    assert radii.dtype == torch.int32
    assert radii[meta["radii"][0, :, 0] > 0].all()
    assert not radii[5::20].any()  # behind the camera

    weights = Dice(1).normal(3, 35, 45)
    *ours, on_screen = torch.autograd.grad(image, [*leaves, screen], weights)
    *theirs, in_pixels = torch.autograd.grad(
        want, [*leaves, meta["means2d"]], weights.permute(1, 2, 0)[None]
    )
    for got, wanted in zip(ours, theirs, strict=True):
        assert relative_error(got, wanted) < 1e-4
    assert relative_error(on_screen[:, :2], in_pixels[0] * torch.tensor([45, 35]) / 2) < 1e-4
    assert not on_screen[:, 2].any()


def test_the_pose_and_the_background_take_gradients():
    scene = cloud(backgrounds=True)
    leaves = [scene[name].requires_grad_() for name in ("viewmats", "backgrounds")]
    images = draw(scene)[0], splatwise.rasterization(**scene, near_plane=0.2)[0]
    ours, theirs = (torch.autograd.grad(x.square().sum(), leaves) for x in images)
    for got, want in zip(ours, theirs, strict=True):
        assert relative_error(got, want) < 1e-4


def test_inverse_depth_is_blended_over_zero():
    scene = cloud(backgrounds=True)
    means, view = scene["means"].requires_grad_(), scene["viewmats"][0]
    got = draw(scene, settings_of(scene, antialiasing=False))[2]
    inverse = {"colors": 1 / (means @ view[2, :3] + view[2, 3])[:, None], "backgrounds": None}
    want = splatwise.rasterization(**scene | inverse, near_plane=0.2)[0][..., 0]
    assert got.shape == (1, 35, 45)
    assert relative_error(got, want) < 1e-5
    assert relative_error(*(torch.autograd.grad(x.sum(), means)[0] for x in (got, want))) < 1e-4


def test_the_axis_meets_the_middle_pixel_and_the_radius_is_three_deviations():
    scene = pile(1, opacity=0.5, scale=1, size=(21, 15), spread=0)
    scene["scales"] = torch.tensor([[2.0, 1, 1]]) * scene["means"][0, 2] / 50
    scene["quats"] = torch.eye(4)[:1]
    image, radii = draw(scene)
    assert_close(image[:, 7, 10], scene["colors"][0] / 2)
    assert radii.tolist() == [7]  # 3 sqrt(4 + 0.3), rounded up


def test_the_other_forms_of_the_arguments():
    scene = cloud(sh_degree=1)
    want, _ = draw(scene)
    covars, _ = splatwise.quat_scale_to_covar_preci(scene["quats"], scene["scales"])
    for got, _ in [
        draw(scene, scales=None, rotations=None, cov3D_precomp=upper_triangle(covars)),
        draw(scene, settings_of(scene, scale_modifier=2.0), scales=scene["scales"] / 2),
        draw(scene, dc=scene["colors"][:, :1], shs=scene["colors"][:, 1:]),
    ]:
        assert relative_error(got, want) < 1e-5


def test_no_gaussians_give_the_background():
    scene = subset(cloud(backgrounds=True), slice(0))
    image, radii = draw(scene)
    assert_close(image, scene["backgrounds"].view(3, 1, 1).expand(3, 35, 45))
    assert radii.shape == (0,)


def test_visible_means_past_the_near_plane():
    scene = cloud()
    seen = torch.tensor([[0, 0, 0.19, 1], [9, 0, 0.21, 1], [0, 0, -3, 1]])
    points = (seen @ scene["viewmats"][0].inverse().T)[:, :3]
    assert GaussianRasterizer(settings_of(scene)).markVisible(points).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shs": torch.zeros(150, 1, 3)}, "either shs or colors_precomp"),
        ({"rotations": None}, "either scales and rotations"),
        ({"cov3D_precomp": torch.zeros(150, 6)}, "either scales and rotations"),
        ({"colors_precomp": torch.zeros(7, 3)}, "colors_precomp has shape"),
        ({"means2D": torch.zeros(7, 3, requires_grad=True)}, "means2D has shape"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        draw(cloud(), **changes)


def test_gsplats_wrapper_draws_what_inrias_interface_does():
    scene = cloud(sh_degree=1, backgrounds=True)
    images, alphas, meta = splatwise.rasterization_inria_wrapper(**scene)
    assert (alphas, meta) == (None, {})
    assert relative_error(images[0].permute(2, 0, 1), draw(centred(scene, 22.5, 17.5))[0]) < 1e-5


@pytest.mark.parametrize("depth_ratio", [0, 1])
def test_gsplats_2dgs_wrapper(depth_ratio):
    scene = centred(cloud(), 22.5, 17.5)
    scene["means"].requires_grad_()
    wrapper = splatwise.rasterization_2dgs_inria_wrapper
    (images, alphas), meta = wrapper(**scene, depth_ratio=depth_ratio)
    want, cover, normals, _, _, median, _ = splatwise.rasterization_2dgs(
        **scene, near_plane=0.2, render_mode="RGB+ED", depth_at="intersection"
    )
    depth = median if depth_ratio else want[..., 3:]
    assert_close(images, torch.cat([want[..., :3], depth], -1))
    assert_close((alphas, meta["normals_rend"]), (cover, normals))
    assert meta["normals_surf"].shape == normals.shape
    assert meta["render_distloss"].any()
    meta["means2d"].retain_grad()
    images[..., :3].sum().backward()
    assert meta["means2d"].grad.any()
