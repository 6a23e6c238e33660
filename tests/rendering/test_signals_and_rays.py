"""`extra_signals` and `rays`."""

import pytest
import torch
from torch.nn.functional import pad

from splatwise import rasterization, spherical_harmonics
from tests.scenes import Dice, cloud
from tests.support import relative_error


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("degree", [None, 1])
def test_signals_are_blended_like_colours_over_zero(degree, packed):
    scene = cloud(cameras=2, backgrounds=True) | {"packed": packed, "render_mode": "RGB+ED"}
    signals = values = Dice(1).normal(150, *([4] if degree else []), 2).mul(3).requires_grad_()
    image, _, meta = rasterization(**scene, extra_signals=signals, extra_signals_sh_degree=degree)
    if degree:
        directions = scene["means"] - scene["viewmats"].inverse()[:, None, :3, 3]
        values = spherical_harmonics(degree, directions, signals.expand(2, -1, -1, -1)) + 0.5
    want = rasterization(**scene | {"colors": values, "backgrounds": None})[0][..., :2]
    got = meta["render_extra_signals"]
    assert relative_error(image, rasterization(**scene)[0]) < 1e-6
    assert want.min() < 0
    assert relative_error(got, want) < 1e-5
    gradients = (torch.autograd.grad(x.square().sum(), signals)[0] for x in (got, want))
    assert relative_error(*gradients) < 1e-5


def test_signals_beside_normals():
    scene = cloud() | {"with_eval3d": True, "return_normals": True}
    image, _, meta = rasterization(**scene, extra_signals=scene["colors"])
    assert relative_error(meta["render_extra_signals"], image) < 1e-6
    assert relative_error(meta["normals"], rasterization(**scene)[2]["normals"]) < 1e-6


def pinhole_rays(scene):
    x, y = torch.meshgrid(torch.arange(45) + 0.5, torch.arange(35) + 0.5, indexing="xy")
    poses = scene["viewmats"].inverse()
    to_world = poses[:, :3, :3] @ scene["Ks"].inverse()
    directions = torch.einsum(
        "cij,hwj->chwi", to_world, pad(torch.stack([x, y], -1), (0, 1), value=1)
    )
    return torch.cat([poses[:, None, None, :3, 3].expand_as(directions), directions], -1)


def test_the_lenss_own_rays_change_nothing():
    scene = cloud(cameras=2) | {"with_eval3d": True, "render_mode": "RGB-d"}
    means = scene["means"].requires_grad_()
    got, want = (rasterization(**scene, rays=rays)[0] for rays in (pinhole_rays(scene), None))
    assert relative_error(got, want) < 1e-4
    assert relative_error(*(torch.autograd.grad(x.sum(), means)[0] for x in (got, want))) < 1e-3


def test_each_pixel_shows_its_own_ray():
    scene = cloud() | {"with_eval3d": True, "tile_size": 64}  # so that any ray meets every splat
    rays = pinhole_rays(scene)
    straight, mirrored = (rasterization(**scene, rays=x)[0] for x in (rays, rays.flip(2)))
    assert relative_error(mirrored, straight.flip(2)) < 1e-5
    assert relative_error(mirrored, straight) > 0.5


def test_rays_take_the_references_gradient():
    scene, gradients = cloud(40) | {"with_eval3d": True}, []
    rays = pinhole_rays(scene) + 0.01 * Dice(1).normal(1, 35, 45, 6)
    for dtype in (torch.float32, torch.float64):
        leaf = rays.to(dtype, copy=True).requires_grad_()
        image = rasterization(**scene | {"means": scene["means"].to(dtype)}, rays=leaf)[0]
        gradients += torch.autograd.grad(image.square().sum(), leaf)
    assert gradients[1][..., :3].any()
    assert relative_error(*gradients) < 1e-3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rays": torch.ones(1, 35, 45, 6)}, "rays needs with_eval3d"),
        ({"rays": torch.ones(1, 45, 35, 6), "with_eval3d": True}, "rays has shape"),
        ({"extra_signals": torch.ones(7, 2)}, "extra_signals has shape"),
        ({"extra_signals_sh_degree": 1}, "needs extra_signals"),
        (
            {"extra_signals": torch.ones(150, 4, 2), "extra_signals_sh_degree": 2},
            "extra_signals_sh_degree",
        ),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        rasterization(**cloud(), **arguments)
