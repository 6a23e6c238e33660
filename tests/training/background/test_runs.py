"""Runs on the demo's scene under a sky."""

import pytest
import torch

import splatwise
from splatwise import Camera, Densifier, TrainConfig, Trainer
from splatwise.core.background import background, without_background
from tests.training.background.scenes import UP, clouds, over_ground, photographed, ring
from tests.training.captures import same_bits


@pytest.mark.slow
@pytest.mark.parametrize("surroundings", [clouds(), over_ground(clouds())], ids=["alone", "ground"])
def test_a_sky_leaves_the_air_above_the_subject_empty(tmp_path, surroundings):
    trainer = Trainer(
        photographed(tmp_path, surroundings, ring(24)), TrainConfig(steps=300, eval=True)
    )
    splats = trainer.train()
    assert trainer.evaluate()["psnr"] > 21.5  # under 20 without a shell

    # From twice as far, level with the top of the globe: the upper half is all air.
    camera = Camera.look_at((5, 5, 1), (0, 0, 1), UP, width=64, height=64, fov=0.6)
    whole, scene = (
        splatwise.render(x, camera, planes=["alpha"]).alpha[:32]
        for x in (splats, without_background(splats))
    )
    assert whole.mean() > 0.9
    assert scene.mean() < 0.005


def test_a_run_with_a_shell_resumes_to_the_same_bits(tmp_path):
    capture = photographed(tmp_path, clouds(), size=(48, 36), seeds=20)
    trainer = Trainer(capture, TrainConfig(steps=45))
    for _ in range(15):
        trainer.step()
    trainer.save(tmp_path / "state.npz")
    splats = trainer.train()
    assert background(splats).any()
    assert same_bits(splats, Trainer(capture, resume=tmp_path / "state.npz").train())


def test_a_given_model_or_densifier_gets_no_shell(tmp_path):
    capture = photographed(tmp_path, clouds(), size=(48, 36), seeds=20)
    start = splatwise.splats_from_points(capture.points, capture.colors)
    for own in ({"start": start}, {"densifier": Densifier()}):
        assert torch.equal(Trainer(capture, **own).splats().means, capture.points)
