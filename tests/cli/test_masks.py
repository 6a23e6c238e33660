"""`splatwise masks` and `train --isolate`, with a stand-in for the network."""

import signal

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from splatwise import TrainConfig, Trainer, load, load_capture, render
from splatwise.core.errors import InputError
from splatwise.priors.subject import sam
from tests.cli.running import contents, during_step, splatwise
from tests.priors.subject.scene import BEACH_BALL, VIEWS, hidden, iou, save_scene, stand_in, truth


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return save_scene(tmp_path_factory.mktemp("scene"))


@pytest.fixture(scope="module")
def found(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("found")
    with pytest.MonkeyPatch.context() as patch:
        stand_in(patch)
        assert splatwise("masks", scene, "-o", folder) == 0
    return folder


def test_masks_leave_out_the_pixels_that_the_backdrop_tints(scene, found):
    views = load_capture(scene).views
    masks = np.array([Image.open(found / f"{view.name}.png") for view in views])
    masks &= ~np.array([hidden(view) for view in views])
    globes = np.array([truth(view) for view in views])
    assert len(contents(found)) == VIEWS
    assert (masks & ~globes).sum() < 0.03 * globes.sum()
    assert iou(masks, ndimage.binary_erosion(globes, axes=(1, 2))) > 0.9


def test_a_click_chooses_the_subject(scene, tmp_path, monkeypatch, capsys):
    stand_in(monkeypatch)
    command = "masks", scene, "-o", tmp_path, "--click", 34, 50
    assert splatwise(*command) == 1
    assert "--photo goes with" in capsys.readouterr().err
    assert splatwise(*command, "--photo", "view_0000.png") == 0
    mask = np.array(Image.open(tmp_path / "view_0000.png.png"))
    assert iou(mask, truth(load_capture(scene).views[0], BEACH_BALL)) > 0.7


def test_only_the_subjects_points_start_gaussians(scene, found):
    capture = load_capture(scene)
    means = Trainer(capture, TrainConfig(isolate=True, masks=found, steps=1)).splats().means
    on_globe = (capture.points - torch.tensor([0, -0.565, 0])).norm(dim=1) < 0.311
    assert len(means) > 0.7 * on_globe.sum()
    assert means[:, ::2].norm(dim=1).max() < 0.33  # from the globe's axis
    with pytest.raises(InputError, match="isolate needs masks"):
        Trainer(capture, TrainConfig(isolate=True))


@pytest.mark.slow
def test_the_model_is_the_subject_alone(scene, found, tmp_path):
    words = "--isolate", "--masks", found, "--steps", 300, "--max-gaussians", 3000
    assert splatwise("train", scene, "-o", tmp_path, *words) == 0
    model = load(tmp_path / "splats.ply")
    for view in load_capture(scene).views:
        alpha, globe = render(model, view.camera).alpha.squeeze().numpy(), truth(view)
        assert alpha[ndimage.binary_erosion(globe, iterations=3)].mean() > 0.9
        assert alpha[~globe & ~hidden(view)].sum() < 0.05 * globe.sum()


@pytest.mark.slow
def test_a_run_resumes_with_its_own_masks_and_no_network(
    scene, found, tmp_path, monkeypatch, capsys
):
    stand_in(monkeypatch)
    run, train = tmp_path / "run", ("train", scene, "--isolate", "--steps", 4, "-o")
    during_step(monkeypatch, 1, lambda: signal.raise_signal(signal.SIGHUP))
    assert splatwise(*train, run) == 128 + signal.SIGHUP
    assert contents(run / "subject") == contents(found)

    monkeypatch.setattr(sam, "Network", None)
    run = run.rename(tmp_path / "moved")
    (run / "subject").rename(tmp_path / "subject")
    assert splatwise("train", scene, "-o", run, "--resume") == 1
    assert "only go on with its own masks" in capsys.readouterr().err
    (tmp_path / "subject").rename(run / "subject")
    assert splatwise("train", scene, "-o", run, "--resume") == 0

    # An overwrite that is given those masks keeps them, and makes the same model.
    resumed = (run / "splats.ply").read_bytes()
    assert splatwise(*train, run, "--masks", run / "subject", "--overwrite") == 0
    assert contents(run / "subject") == contents(found)
    assert (run / "splats.ply").read_bytes() == resumed


def test_a_run_replaces_no_masks_unasked(scene, tmp_path, capsys, monkeypatch):
    stand_in(monkeypatch)
    (tmp_path / "subject").mkdir()
    (tmp_path / "subject/mine.png").touch()
    assert splatwise("train", scene, "-o", tmp_path, "--isolate") == 1
    assert "--overwrite" in capsys.readouterr().err
