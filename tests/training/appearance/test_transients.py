"""Discounting what one photo shows and the model does not."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splatwise import Camera, Render, Sample, TrainConfig, Trainer
from splatwise.training.appearance.transients import Transients
from tests.harness import assert_close
from tests.training.appearance.flaws import clothes, figure, flawed, passing
from tests.training.captures import same_bits
from tests.training.courses import tiny_capture

SCENE = np.full((101, 150, 3), 128.0)  # which cells of two pixels do not divide


def weights_for(levels, progress=0.5):
    """Of each pixel's gradient, where the model draws `SCENE`."""
    color = torch.tensor(SCENE / 255, dtype=torch.float32, requires_grad=True)
    camera = Camera(torch.eye(4), torch.eye(3), 150, 101)
    sample = Sample(camera, torch.from_numpy(levels).byte(), color.device, progress=progress)
    Transients()(render := Render({"color": color}), sample)
    assert torch.equal(render.color, color)
    render.color.sum().backward()
    assert sample.mask is None or torch.equal(sample.mask, color.grad[..., :1])
    return color.grad.numpy()


@pytest.mark.parametrize("paint", [clothes(SCENE), 0.6 * SCENE], ids=["passer-by", "shadow"])
def test_a_patch_is_discounted_once_the_model_has_taken_shape(paint):
    inside = figure(SCENE, 0.3)
    weights = weights_for(photo := np.where(inside, paint, SCENE))
    assert weights[inside[..., 0]].max() == pytest.approx(0.1)
    assert weights[:, 70:].min() == 1
    assert weights_for(photo, progress=0).min() == 1


def test_detail_thin_lines_and_an_error_all_over_count_in_full():
    checks = 100 * (-1.0) ** np.indices(SCENE.shape[:2]).sum(0)[..., None]
    wire = SCENE.copy()
    wire[40:42] = 0
    for photo in (SCENE + checks * figure(SCENE, 0.3), wire, 0.5 * SCENE):
        assert weights_for(photo).min() == 1


@pytest.fixture(scope="module")
def crossed(tmp_path_factory):
    """Someone in white in a dim scene, who stands out from even a model of a few steps."""
    capture = tiny_capture(tmp_path_factory.mktemp("clean"), views=4, size=(48, 36))
    dim, cross = replace(capture, colors=capture.colors / 4), passing(range(4), lambda _: 255)
    return flawed(dim, tmp_path_factory.mktemp("crossed"), lambda i, x: cross(i, x / 4))


def trainer_on(capture, backend, robust=True):
    config = TrainConfig(steps=12, max_gaussians=100, sh_degree=0, robust=robust, backend=backend)
    return Trainer(capture, config)


def losses_of(trainer):
    return {"losses": torch.tensor([trainer.step() for _ in range(6)])}


def test_each_back_end_steps_as_the_reference(crossed, kernels):
    got, want = (losses_of(trainer_on(crossed, name)) for name in (kernels.name, "reference"))
    assert_close(got, want, 1e-3)


def test_it_resumes_at_any_thread_count(crossed, tmp_path, set_threads):
    set_threads(1)
    losses_of(first := trainer_on(crossed, "cpu"))
    first.save(tmp_path / "run.npz")
    whole = first.train()
    set_threads(3)
    assert same_bits(Trainer(crossed, resume=tmp_path / "run.npz").train(), whole)
    assert not same_bits(trainer_on(crossed, "cpu", robust=False).train(), whole)
