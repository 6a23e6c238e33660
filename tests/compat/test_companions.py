"""`simple_knn` and `fused_ssim`."""

import pytest
import torch
from torch.testing import assert_close

from splatwise.compat.companions import distCUDA2, fused_ssim
from splatwise.losses import create_ssim_window, torch_ssim_loss
from tests.scenes import Dice
from tests.support import relative_error


@pytest.mark.parametrize("count", [2, 3, 60])
def test_the_mean_squared_distance_to_three_neighbours(count):
    points = Dice(0).normal(count, 3)
    squares = (points[:, None] - points).square().sum(-1).sort().values
    assert_close(distCUDA2(points), squares[:, 1:4].mean(1))


def test_a_lone_point_has_no_distance():
    assert distCUDA2(torch.ones(1, 3)).tolist() == [0]


@pytest.mark.parametrize("size", [(11, 11), (14, 37), (30, 23)])
@pytest.mark.parametrize(("padding", "kept"), [("same", slice(None)), ("valid", slice(5, -5))])
def test_ssim_is_the_plain_maps_mean(padding, kept, size):
    image, noise = Dice(0).uniform(0, 1, 2, 2, 3, *size)
    target = (image + noise) / 2
    got = fused_ssim(image.requires_grad_(), target.requires_grad_(), padding)
    plain = torch_ssim_loss(image.double(), target.double(), create_ssim_window(11, 3).double())
    want = plain[..., kept, kept].mean()
    assert got.item() == pytest.approx(want.item(), abs=1e-4)
    got.backward()
    assert target.grad is None
    assert relative_error(image.grad, torch.autograd.grad(want, image)[0]) < 1e-4
    assert not fused_ssim(image, target, padding, train=False).requires_grad


@pytest.mark.parametrize(("padding", "message"), [("full", "padding"), ("valid", "over 10 pixels")])
def test_bad_padding(padding, message):
    with pytest.raises(ValueError, match=message):
        fused_ssim(*torch.ones(2, 1, 3, 10, 20), padding)
