"""Points and normals from depth, beside gsplat's and a known plane."""

import pytest
import torch
from torch.testing import assert_close

from splatwise.core.depth_maps import depth_to_normal, depth_to_points
from splatwise.core.geometry import quat_to_rotmat
from tests.support import require
from tests.training_parts import assert_same_bits_at_any_thread_count

both = pytest.mark.parametrize("function", [depth_to_points, depth_to_normal])


def views(batch=(), height=7, width=9, dtype=torch.float64):
    rng = torch.Generator().manual_seed(0)
    depths = 2 + torch.rand(*batch, height, width, 1, generator=rng)
    poses = torch.eye(4).repeat(*batch, 1, 1)
    poses[..., :3, :3] = quat_to_rotmat(torch.randn(*batch, 4, generator=rng))
    poses[..., :3, 3] = torch.randn(*batch, 3, generator=rng)
    Ks = torch.tensor([[width, 0, 0.4 * width], [0, 1.2 * width, 0.7 * height], [0, 0, 1]])
    Ks = Ks * (1 + 0.1 * torch.rand(*batch, 3, 3, generator=rng))
    return [tensor.to(dtype).requires_grad_() for tensor in (depths, poses, Ks)]


def with_gradients(function, inputs, **options):
    result = function(*inputs, **options)
    upstream = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    return result, *torch.autograd.grad(result, inputs, upstream.to(result))


@both
@pytest.mark.parametrize("z_depth", [True, False])
@pytest.mark.parametrize("batch", [(), (3,), (2, 3)])
def test_values_and_gradients_are_gsplats(function, z_depth, batch):
    theirs = getattr(require("gsplat.utils"), function.__name__)
    inputs = views(batch)
    assert_close(
        with_gradients(function, inputs, z_depth=z_depth),
        with_gradients(theirs, inputs, z_depth=z_depth),
    )


@pytest.mark.parametrize("distance", [1e-4, 1.0, 1e5])
def test_a_tilted_plane_has_its_own_normal_at_any_scale(distance):
    normal = torch.tensor([0.36, -0.48, -0.8])
    K = torch.tensor([[500.0, 0, 20], [0, 400, 10], [0, 0, 1]])
    pose = torch.eye(4)
    rays = depth_to_points(torch.ones(24, 32, 1), pose, K)
    depths = -distance / (rays @ normal)[..., None]
    pose[:3, 3] = 1e6  # the camera's position costs no precision
    with torch.autocast("cpu"):
        normals = depth_to_normal(depths, pose, K)
    assert normals.is_contiguous()
    assert_close(normals[1:-1, 1:-1], normal.expand(22, 30, 3), atol=2e-4, rtol=0)


def test_no_surface_gives_no_normal_and_no_gradient():
    _, pose, K = views()
    depths = torch.zeros(7, 9, 1, dtype=torch.float64)
    depths[3, 4] = 1
    for result in with_gradients(depth_to_normal, [depths.requires_grad_(), pose, K]):
        assert not result.any()


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (9, 1)])
def test_an_image_that_is_all_border(size):
    normals = depth_to_normal(*views((2,), *size))
    assert_close(normals, torch.zeros(2, *size, 3, dtype=torch.float64))
    assert normals.requires_grad


@both
@pytest.mark.parametrize("z_depth", [True, False])
def test_same_bits_at_any_thread_count(function, z_depth):
    inputs = views((1,), 301, 403, torch.float32)
    assert_same_bits_at_any_thread_count(lambda: with_gradients(function, inputs, z_depth=z_depth))


@both
def test_a_wrong_shape_is_named(function):
    depths, poses, Ks = views((2,))
    with pytest.raises(ValueError, match=r"Ks has shape \[3, 3\]; expected \[2, 3, 3\]"):
        function(depths, poses, Ks[0])
    with pytest.raises(ValueError, match="depths has shape"):
        function(depths[..., 0], poses, Ks)
