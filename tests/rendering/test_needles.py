"""Gaussians thousands of pixels long and less than one wide, whose conics float32 cannot hold."""

import math

import pytest
import torch

import splatwise
from splatwise.backends import backend_for
from splatwise.backends.state import Update
from splatwise.core.geometry import quat_to_rotmat
from splatwise.training.model import GaussianModel
from splatwise.training.step import StepInputs, train_step
from tests.harness import EXACT, assert_close, gradients, weighted_sum, without
from tests.scenes import Dice
from tests.training.steps import RATES

# float32 places a line to a few 1e-7 of its distance from the centre, and these are 0.5 px wide.
TOLERANCE = 1e-3
NO_SH = torch.zeros(1, 0, 3)


def needle(length=30.0, width=1e-5, degrees=35.0, along=0.0):
    """250 pixels to a unit. The image shows the part that is `along` pixels from its centre."""
    angle = math.radians(degrees)
    x, y = 24.3 - along * math.cos(angle), 20.1 - along * math.sin(angle)
    return {
        "means": torch.tensor([[(x - 24) / 250, (y - 20) / 250, 4]]),
        "quats": torch.tensor([[math.cos(angle / 2), 0, 0, math.sin(angle / 2)]]),
        "scales": torch.tensor([[length, width, width]]),
        "opacities": torch.tensor([0.9]),
        "colors": torch.tensor([[1.0, 0.5, 0.2]]),
        "viewmats": torch.eye(4)[None],
        "Ks": torch.tensor([[[1000.0, 0, 24], [0, 1000, 20], [0, 0, 1]]]),
        "width": 48,
        "height": 40,
    }


@pytest.mark.parametrize(
    "scene",
    [
        needle(),
        needle(3.0, degrees=-50),
        needle(degrees=0.01),
        needle(degrees=89),
        needle(8.0, 1e-3, along=1500),
        needle(width=2e-3) | {"rasterize_mode": "antialiased"},
    ],
    ids=["long", "shorter", "level", "upright", "far along", "antialiased"],
)
def test_a_needle_has_float64s_picture_and_gradients(backend, scene):
    want = EXACT.render(scene)
    assert 10 < want["alpha"].sum() < 200
    assert_close(backend.render(scene), want, TOLERANCE)


@pytest.mark.no_webgpu
def test_an_unscented_needle_keeps_its_width(backend):
    settings = splatwise.UnscentedTransformParameters(require_all_sigma_points_valid=False)
    got, want = (x.render(needle(), with_ut=True, ut_params=settings) for x in (backend, EXACT))
    assert_close(got, {"alpha": want["alpha"]}, 3e-3)


@pytest.mark.parametrize("packed", [True, False])
def test_reading_the_conics_leaves_a_needles_gradients_sound(backend, packed):
    def run(backend):
        leaves = backend.leaves(needle(8.0, 1e-3, along=1500))
        with splatwise.use_backend(backend.name):
            image, _, meta = splatwise.rasterization(**leaves, packed=packed)
        meta["conics"].retain_grad()
        weighted_sum(image).backward()
        results = gradients(leaves | {"conics": meta["conics"]}) | {"conics": meta["conics"]}
        return {name: x.detach().cpu() for name, x in results.items()}

    assert_close(run(backend), run(EXACT), TOLERANCE)


@pytest.mark.parametrize("degrees", [10, 35, 50, 70])
def test_a_needle_that_is_given_as_a_covariance_does_not_vanish(backend, degrees):
    scene = needle(degrees=degrees)
    axes = quat_to_rotmat(scene["quats"]) * scene["scales"]
    got = backend.render(scene, quats=None, scales=None, covars=axes @ axes.mT)
    assert got["alpha"].sum() > 0.99 * EXACT.render(scene)["alpha"].sum()
    assert all(x.isfinite().all() for x in without(got, "alpha").values())


def test_the_training_step_sees_a_needle_as_float64_does(backend):
    scene, photo = needle(8.0, 1e-3, along=1500), Dice(1).uniform(0, 256, 40, 48, 3).byte()
    camera = splatwise.Camera(scene["viewmats"][0], scene["Ks"][0], 48, 40)
    fields = {"means": scene["means"], "quats": scene["quats"], "scales": scene["scales"].log()}
    fields |= {"opacities": scene["opacities"].logit(), "sh0": scene["colors"][None]}

    leaves = EXACT.leaves(fields)
    with splatwise.use_backend("reference"):
        color = splatwise.render(splatwise.Splats(*leaves.values(), NO_SH.double()), camera).color
        loss = splatwise.photometric_loss(color, photo / 255)
    loss.backward()

    splats = splatwise.Splats(*fields.values(), NO_SH).to(backend.device)
    model, sample = GaussianModel(splats), splatwise.Sample(camera, photo, splats.means.device)
    inputs = StepInputs([sample], [splatwise.PhotometricLoss()], Update(1, RATES, 0.0), 0, 1.0)
    train_step(backend_for(splats.means), model, inputs)
    got = {f"d_{name}": 10 * x.cpu() for name, x in model.moments(0).items()}  # 1 / (1 - beta1)
    assert_close(got, gradients(leaves), TOLERANCE)
