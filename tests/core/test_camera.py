import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import splatwise
from splatwise import Camera, InputError
from splatwise.ops.checks import ArgumentChecker
from splatwise.ops.rig import Cameras, intrinsics_of

EYE, TARGET, UP = (1.0, -2.0, 3.0), (0.5, 0.2, -0.3), (0.0, 0.0, 2.0)
PLAIN = Camera.look_at(EYE, TARGET, UP, width=64, height=48)
LENSES = {
    "pinhole": {},
    "opencv": {
        "radial_coeffs": (-0.2, 0.05, 0.01, 0.02),
        "tangential_coeffs": (0.01, -0.02),
        "thin_prism_coeffs": (0.01, 0.002, -0.01, 0.003),
    },
    "fisheye": {"model": "fisheye"},
    "distorted fisheye": {"model": "fisheye", "radial_coeffs": (-0.1, 0.01, 0.002, -0.001)},
    "ortho": {"model": "ortho"},
}
every_lens = pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)


def points(count=50):
    offsets = torch.rand(count, 3, generator=torch.Generator().manual_seed(0)) - 0.5
    return torch.tensor(TARGET) + 0.6 * offsets


def as_arguments(lens):
    coefficients = {name: torch.tensor([x]) for name, x in lens.items() if name != "model"}
    return {"camera_model": lens.get("model", "pinhole"), **coefficients}


def test_the_flag_and_the_model_follow_each_other():
    fisheye = Camera(PLAIN.viewmat, PLAIN.K, 64, 48, True)
    ortho = replace(fisheye, model="ortho")
    for camera, model in [
        (PLAIN, "pinhole"),
        (fisheye, "fisheye"),
        (ortho, "ortho"),
        (Camera(PLAIN.viewmat, PLAIN.K, 64, 48, model="fisheye"), "fisheye"),
        (replace(PLAIN, fisheye=True), "fisheye"),
        (replace(PLAIN, model="fisheye"), "fisheye"),
        (replace(fisheye, fisheye=False), "pinhole"),
        (replace(fisheye, model="pinhole"), "pinhole"),
        (replace(fisheye, width=3), "fisheye"),
        (replace(ortho, fisheye=False), "ortho"),
        (replace(ortho, fisheye=True), "fisheye"),
    ]:
        assert (camera.model, camera.fisheye) == (model, model == "fisheye")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "ftheta"}, "expected one of pinhole, fisheye, ortho"),
        ({"model": "ortho", "fisheye": True}, "fisheye is True, but model is 'ortho'"),
        ({"model": "ortho", "radial_coeffs": [0] * 4}, "does not apply"),
        ({"fisheye": True, "tangential_coeffs": [0, 0]}, "does not apply"),
        ({"radial_coeffs": torch.zeros(5)}, "6 or 4 finite numbers"),
        ({"tangential_coeffs": [0, math.nan]}, "2 finite numbers"),
    ],
)
def test_a_bad_lens_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        replace(PLAIN, **changes)


@every_lens
def test_points_land_where_the_kernels_put_them(lens):
    camera, means = replace(PLAIN, **lens).resized(96, 60), points()
    shapes = torch.ones(50, 4), torch.full((50, 3), 0.01)
    _, want, *_ = splatwise.fully_fused_projection(
        means, None, *shapes, camera.viewmat[None], camera.K[None], 96, 60, **as_arguments(lens)
    )
    pixels, seen = camera.project(means)
    assert seen.all()
    assert_close(pixels, want[0], rtol=0, atol=1e-4)
    assert not camera.project(2 * torch.tensor(EYE) - means)[1].any()


@every_lens
def test_rays_lead_back_to_their_pixels(lens):
    camera = replace(PLAIN, **lens)
    pixels = torch.cartesian_prod(torch.linspace(1, 63, 7), torch.linspace(1, 47, 5))
    rays = camera.rays(pixels)
    assert_close(rays.norm(dim=-1), torch.ones(35))
    if camera.model == "ortho":
        rays[:, :2] += (pixels - camera.K[:2, 2]) / camera.K.diagonal()[:2]
    world = rays @ camera.camtoworld[:3, :3].T + camera.camtoworld[:3, 3]
    assert_close(camera.project(world)[0], pixels, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["opencv", "distorted fisheye"])
def test_distorted_rays_have_exact_gradients(name):
    pixels = torch.tensor([[3, 5], [32, 24], [60, 20.0], [100, 24]], dtype=torch.float64)
    pixels = pixels if "fisheye" in name else pixels[:3]  # the last ray points backwards

    def rays(K, pixels):
        return replace(PLAIN, K=K, **LENSES[name]).rays(pixels)

    assert torch.autograd.gradcheck(
        rays, [PLAIN.K.double().requires_grad_(), pixels.requires_grad_()]
    )


def test_a_point_beyond_the_fold_of_a_lens_is_not_seen():
    camera = replace(PLAIN, viewmat=torch.eye(4), radial_coeffs=(-0.3, 0, 0, 0))
    pixel, seen = camera.project(torch.tensor([1.8, 0, 1]))
    assert 0 < pixel[0] < 64
    assert not seen


@pytest.mark.parametrize("model", ["pinhole", "fisheye", "ortho"])
def test_look_at_frames_its_target(model):
    camera = Camera.look_at(EYE, TARGET, UP, width=64, height=48, fov=0.8, model=model)
    right, down, forward, eye = camera.camtoworld[:3].T
    target, distance = torch.tensor(TARGET), math.dist(EYE, TARGET)
    assert_close(eye, torch.tensor(EYE))
    assert_close(eye + distance * forward, target)
    assert_close(right.cross(down, 0), forward)
    assert abs(right[2]) < 1e-6
    assert down[2] < 0
    top, _ = camera.project(target - distance * math.tan(0.4) * down)
    assert_close(top, torch.tensor([32.0, 0]), rtol=0, atol=1e-4)


def test_look_at_can_look_along_up_and_passes_gradients():
    eye = torch.tensor([0.0, -5, 0], requires_grad=True)
    camera = Camera.look_at(eye, (0, 0, 0), width=8, height=8)
    rotation = camera.viewmat[:3, :3]
    assert_close(rotation @ rotation.T, torch.eye(3))
    camera.camtoworld[:3, 3].sum().backward()
    assert_close(eye.grad, torch.ones(3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": EYE}, "the same point"),
        ({"up": (0, 0, 0)}, "up is zero"),
        ({"eye": (0, 0)}, "three finite numbers"),
        ({"fov": 60}, "expected radians"),
        ({"width": 0}, "must be positive"),
    ],
)
def test_look_at_refuses_what_is_no_view(changes, message):
    with pytest.raises(InputError, match=message):
        Camera.look_at(**{"eye": EYE, "target": TARGET, "width": 8, "height": 8} | changes)


@every_lens
def test_its_intrinsics_are_those_of_gsplats_arguments(lens):
    camera = replace(PLAIN, K=PLAIN.K.clone().requires_grad_(), **lens)
    got = intrinsics_of(camera)
    given = Cameras(camera.viewmat[None], camera.K[None], 64, 48, **as_arguments(lens))
    want = given.checked(ArgumentChecker("K", camera.K), torch.Size()).intrinsics
    assert (got.lens, got.width, got.height) == (want.lens, 64, 48)
    assert_close((got.Ks, got.lens_parameters), (want.Ks, want.lens_parameters))
    assert got.Ks.requires_grad
    assert intrinsics_of(camera, torch.zeros(1, dtype=torch.float64)).Ks.dtype == torch.float64
