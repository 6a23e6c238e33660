from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import splatwise
from benchmarks.depth import compare
from splatwise.captures.demo.capture import demo_depth, write_demo_capture
from splatwise.core.errors import InputError
from splatwise.priors.maps import write_map
from splatwise.training.losses.depth import DepthLoss, inverse_depth_l1
from tests.training.captures import same_bits


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_demo_capture(folder := tmp_path_factory.mktemp("capture"), 3, (48, 36))
    for index in range(3):
        write_map(folder / f"depth/view_{index:04}.npy", 1 / demo_depth(index, 3, (48, 36)))
    return folder


def test_the_loss_is_least_at_the_prior_and_blind_where_it_is_unknown(folder):
    view = splatwise.load_capture(folder).views[0].resized(4, 1)
    priors = SimpleNamespace(
        fits={view: SimpleNamespace(typical=2.0, error=0.025)},
        inverse_depth=lambda *_: np.array([[0.5, 0, 0, np.nan]], np.float32),
    )

    def loss(depth, alpha, mask=(255,) * 4):
        pixels = torch.tensor(mask, dtype=torch.uint8).view(1, 4, 1).expand(1, 4, 4)
        sample = splatwise.Sample(view.camera, pixels, pixels.device, progress=0.5)
        render = splatwise.Render({"depth": torch.tensor([depth]), "alpha": torch.tensor([alpha])})
        return DepthLoss(priors, [view], 4.0)(render, sample)

    assert loss([2.0, 0, 0, 9], [1.0, 0, 0, 1]) == 0
    assert loss([4.0, 0, 0, 9], [1.0, 0, 0, 1]) == 0.25
    assert loss([2.0, 0, 1, 9], [1, 0, 0.5, 1]) == 0.5
    assert loss([4.0, 0, 1, 9], [1, 0, 0.5, 1], mask=(255, 255, 254, 255)) == 0.25


def test_the_gradient_is_that_of_the_formula():
    random = torch.Generator().manual_seed(0)
    depth, alpha, prior = torch.rand(3, 5, 7, generator=random, dtype=torch.float64) + 0.1
    prior[0] = torch.nan
    leaves = depth.requires_grad_(), alpha.requires_grad_()
    assert torch.autograd.gradcheck(lambda *x: 3 * inverse_depth_l1(*x, prior), leaves)


@pytest.mark.parametrize("model", ["3dgs", "2dgs"])
def test_a_run_with_depth_resumes_to_the_same_bits(folder, tmp_path, model):
    capture = splatwise.load_capture(folder)
    config = splatwise.TrainConfig(steps=6, depth=folder / "depth", model=model)
    first = splatwise.Trainer(capture, config)
    first.step()
    first.save(tmp_path / "run.npz")
    whole = first.train()
    assert same_bits(whole, splatwise.Trainer(capture, resume=tmp_path / "run.npz").train())
    assert not same_bits(whole, splatwise.Trainer(capture, replace(config, depth_weight=0)).train())


def test_depth_settings_need_maps(folder):
    with pytest.raises(InputError, match="depth_kind has no effect without depth"):
        splatwise.Trainer(
            splatwise.load_capture(folder), splatwise.TrainConfig(depth_kind="metric")
        )


@pytest.mark.slow
def test_noisy_maps_mend_a_model_of_few_photos():
    plain, guided = compare(points=300, seed=0, size=(128, 96), steps=400)
    assert guided.psnr > plain.psnr + 1
    assert guided.depth_error < 0.6 * plain.depth_error
