"""`losses` and `color_correct`, against figures worked out by hand."""

from math import log

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from splatwise import losses
from splatwise.color_correct import color_correct_affine, color_correct_quadratic
from tests.scenes import Dice

A, B, FIRST = tensor([1.0, 4]), tensor([0.5, 2]), tensor([1, 0])
CASES = [
    ("l1_loss", [A, B], [0.5, 2]),
    ("mse_loss", [A, B], [0.25, 4]),
    ("log_l1", [A, B], [log(1.5), log(3)]),
    ("huber_loss", [A, B, 0.5], [0.125, 0.875]),
    ("smooth_l1_loss", [A, B, 0.5], [0.25, 1.75]),
    ("bce_loss", [A / 5, FIRST.float()], [log(5), log(5)]),
    ("bce_clipped", [1 - FIRST, FIRST, 0.1], [log(10), log(10)]),
    ("bce_with_logits_loss", [A.log(), FIRST.float()], [log(2), log(5)]),
    ("cross_entropy_loss", [A.log().expand(2, 2), FIRST], [log(1.25), log(5)]),
    ("masked_l1", [A, B, FIRST], 0.5),
    ("masked_l1", [A, B, 0 * FIRST], 0),
    ("depth_l1_loss", [A * FIRST, B, 2], 1.5),
    ("depth_inverse_mse", [A, B], [1, 1 / 16]),
    ("binocular_disparity_l1", [A * FIRST, B], 1),
    ("binocular_disparity_l1", [A, B, 1 - FIRST], 0.25),
    ("pearson_depth_loss", [A, 3 - B], 2),
    ("pearson_depth_loss", [A, 3 - B, FIRST], 0),
    ("normal_cosine_loss", [torch.eye(3), torch.eye(3).flip(0)], [1, 0, 1]),
    ("total_variation_loss", [tensor([[[[0.0, 1], [2, 5]]]])], 15),
    ("opacity_reg_loss", [A.log()], 0.65),
    ("scale_reg_loss", [A.log()], 2.5),
]


@pytest.mark.parametrize(("name", "arguments", "want"), CASES, ids=[case[0] for case in CASES])
def test_values_and_finite_gradients(name, arguments, want):
    first = arguments[0].float().clone().requires_grad_()
    got = getattr(losses, name)(first, *arguments[1:])
    assert got.tolist() == pytest.approx(want, rel=1e-5)
    assert torch.autograd.grad(got.sum(), first)[0].isfinite().all()


@pytest.mark.parametrize("size", [7, 11])
def test_the_ssim_loss_is_one_less_the_maps_mean(size):
    x, y = Dice(0).uniform(0, 1, 2, 1, 3, 20, 24)
    plain = losses.torch_ssim_loss(x, y, losses.create_ssim_window(size, 3), size)
    assert_close(losses.ssim_loss(x, y, size), 1 - plain.mean())


def test_what_is_masked_does_not_count_in_ssim():
    x, y = Dice(0).uniform(0, 1, 2, 1, 3, 20, 24)
    mask = torch.arange(24) < 12
    assert losses.masked_ssim(x, x.where(mask, y), mask).item() == pytest.approx(0, abs=1e-6)
    assert losses.masked_ssim(x, y, mask) > 0.3


def test_an_affine_change_is_undone():
    reference = Dice(0).uniform(0, 1, 20, 24, 3)
    assert_close(
        color_correct_affine(reference * tensor([0.5, 0.8, 1]) + 0.1, reference), reference
    )


def test_a_quadratic_change_is_found_in_spite_of_clipping():
    image = Dice(0).uniform(0.05, 0.95, 20, 24, 3)
    reference = (1.2 * image + 0.3 * image * image.flip(-1) - 0.1).clamp(0, 1)
    assert (reference == 1).any()
    assert_close(color_correct_quadratic(image, reference, num_iters=1), reference)


@pytest.mark.parametrize("correct", [color_correct_affine, color_correct_quadratic])
def test_flat_and_unequal_images(correct):
    flat = torch.full((4, 4, 3), 0.5)
    assert_close(correct(flat, flat / 2), flat / 2)
    with pytest.raises(ValueError, match=r"but ref is \[4, 4, 2\]"):
        correct(flat, flat[..., :2])
