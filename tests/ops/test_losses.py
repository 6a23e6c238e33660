import functools

import pytest
import torch
from scipy.ndimage import gaussian_filter

from splatwise import photometric_loss, ssim
from tests.harness import EXACT, assert_close, assert_identical
from tests.scenes import Dice

SHAPES = [
    (1, 1, 1),
    (1, 1, 3),
    (1, 40, 3),
    (40, 1, 3),
    (11, 11, 2),
    (23, 37, 3),
    (2, 3, 9, 14, 4),
    (13, 7, 33),
    (6, 5, 200),
    (150, 401, 3),  # several patches each way
]


def pair(shape):
    dice = Dice(0)
    target = dice.uniform(0, 1, *shape)
    return {"image": target + 0.2 * dice.normal(*shape), "target": target}


@functools.cache
def exact(function, shape):
    return EXACT.call(function, **pair(shape))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("function", [ssim, photometric_loss])
def test_values_and_gradients(backend, function, shape):
    assert_close(backend.call(function, **pair(shape)), exact(function, shape), 2e-5)


@pytest.mark.parametrize("spot", [(0, 0), (79, 64), (85, 90), (70, 130), (169, 199)], ids=str)
def test_images_that_differ_in_one_spot(backend, spot):
    images = pair((170, 200, 3))
    image = images["target"].clone()
    image[spot] = images["image"][spot]
    got, want = (x.call(ssim, image=image, target=images["target"]) for x in (backend, EXACT))
    # Where they agree, the kernels that do not skip leave only rounding, but at every pixel.
    assert_close(got, want, 1e-3)


def test_ssim_follows_its_definition(backend):
    images = pair((23, 37, 3))
    x, y = (image.double().numpy() for image in images.values())
    blur = functools.partial(gaussian_filter, sigma=1.5, radius=5, mode="constant", axes=(0, 1))
    mx, my = blur(x), blur(y)
    vx, vy, cov = blur(x * x) - mx**2, blur(y * y) - my**2, blur(x * y) - mx * my
    scores = (2 * mx * my + 1e-4) * (2 * cov + 9e-4) / ((mx**2 + my**2 + 1e-4) * (vx + vy + 9e-4))
    assert backend.call(ssim, **images)["value"].item() == pytest.approx(scores.mean(), rel=1e-5)


@pytest.mark.parametrize("weight", [0.0, 0.2, 1.0])
def test_the_loss_mixes_l1_and_ssim(backend, weight):
    def mixed(image, target):
        return (1 - weight) * (image - target).abs().mean() + weight * (1 - ssim(image, target))

    images = pair((23, 37, 3))
    got = backend.call(photometric_loss, **images, ssim_weight=weight)
    assert_close(got, EXACT.call(mixed, **images), 2e-5)


@pytest.mark.parametrize("brightness", [0.0, 1.0])
def test_equal_images_have_no_loss_and_no_gradient(backend, brightness):
    image = brightness * pair((23, 37, 3))["target"]
    for name, x in backend.call(photometric_loss, image=image, target=image).items():
        assert x.abs().max() < 1e-6, name


def test_a_channels_first_image_can_be_permuted_in(backend):
    images = {name: x.permute(1, 2, 0) for name, x in pair((3, 23, 37)).items()}
    want = backend.call(photometric_loss, **{name: x.contiguous() for name, x in images.items()})
    assert_identical(backend.call(photometric_loss, **images), want)


def test_the_reference_passes_gradcheck():
    assert torch.autograd.gradcheck(photometric_loss, [*EXACT.leaves(pair((4, 3, 2))).values()])


@pytest.mark.parametrize(
    ("image", "target", "message"),
    [
        (torch.zeros(4, 5, 3), torch.zeros(5, 4, 3), r"target has shape \[5, 4, 3\]; expected \[4"),
        (torch.zeros(4, 5), torch.zeros(4, 5), r"image has shape \[4, 5\]; expected \[H, W, D\]"),
        (torch.zeros(0, 5, 3), torch.zeros(0, 5, 3), "expected at least one pixel"),
        (torch.zeros(4, 5, 3), torch.zeros(4, 5, 3).byte(), "target has type torch.uint8"),
    ],
)
def test_a_bad_argument_is_named(image, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        photometric_loss(image, target)
