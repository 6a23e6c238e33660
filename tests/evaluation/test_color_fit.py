import numpy as np
import pytest
import torch

from splatwise import psnr
from splatwise.evaluation.color_fit import fit_colors, radial_terms
from tests.scenes import Dice
from tests.training.appearance.flaws import places, vignetted

IMAGE = Dice(0).uniform(0.1, 0.7, 240, 320, 3)


def test_it_undoes_exposure_white_balance_tone_and_vignetting_but_not_noise():
    photo = torch.from_numpy(vignetted(IMAGE.numpy() * (1.3, 1.0, 0.8), 0.6)).float() ** 0.9
    assert psnr(IMAGE, photo) < 25 < 50 < psnr(fit_colors(IMAGE, photo), photo)
    noisy = IMAGE + 0.01 * Dice(1).normal(*IMAGE.shape)
    assert psnr(fit_colors(IMAGE, noisy), noisy).item() == pytest.approx(40, abs=0.1)


def test_ignored_pixels_stay_black():
    weights = (torch.arange(320) > 100).float().expand(240, 320)[..., None]
    photo = (IMAGE + 0.2) * weights
    torch.testing.assert_close(fit_colors(IMAGE * weights, photo, weights), photo)


def test_a_blank_render_becomes_the_photos_mean():
    fitted = fit_colors(torch.zeros_like(IMAGE), IMAGE)
    torch.testing.assert_close(fitted, torch.full_like(IMAGE, 0.4), rtol=0, atol=0.005)


def test_the_radial_terms_leave_a_pictures_brightness_alone():
    assert np.mean(radial_terms(*places(IMAGE), 4 / 3), (1, 2)) == pytest.approx(0, abs=1e-4)
