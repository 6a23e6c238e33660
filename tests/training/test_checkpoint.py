"""Saving a run and going on with it, from Python."""

import signal
from dataclasses import replace

import pytest
from PIL import Image

from splatwise import InputError, TrainConfig, Trainer, load_capture
from splatwise.formats import write_ply
from splatwise.training.checkpoint import read_header
from tests.training.captures import same_bits, save_tiny_capture

CONFIG = TrainConfig(steps=40, checkpoint_every=15)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return load_capture(save_tiny_capture(tmp_path_factory.mktemp("capture")))


@pytest.fixture(scope="module")
def saved(capture, tmp_path_factory):
    """The last checkpoint of a whole run, and that run's model."""
    path = tmp_path_factory.mktemp("run") / "checkpoint.npz"
    return path, Trainer(capture, CONFIG).train(checkpoint=path)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"strategy": "default", "background": "random", "exposure": True},
        {"strategy": "mcmc", "selective_adam": True},
        {"model": "2dgs", "refine_poses": True, "batch_size": 2},
    ],
    ids=str,
)
def test_a_run_resumed_again_and_again_gives_the_bits_of_an_unbroken_one(
    capture, settings, tmp_path
):
    config, path = TrainConfig(steps=60, **settings), tmp_path / "checkpoint.npz"
    trainer = Trainer(capture, config)
    for stop in (0, 7, 20, 33, 60):
        while trainer.steps_done < stop:
            trainer.step()
        trainer.save(path)
        trainer = Trainer(capture, resume=path)
        assert trainer.steps_done == stop
    assert same_bits(trainer.train(), Trainer(capture, config).train())


def test_the_saved_plan_holds_on_a_machine_with_other_memory(capture, tmp_path, monkeypatch):
    first = Trainer(capture, CONFIG)
    first.save(tmp_path / "start.npz")
    monkeypatch.setattr("splatwise.training.recipes.total_memory", lambda: 360_000)
    assert Trainer(capture, CONFIG).plan != first.plan
    assert Trainer(capture, resume=tmp_path / "start.npz").plan == first.plan


def test_only_settings_that_leave_the_model_alone_may_change(capture, saved):
    path, model = saved
    harmless = replace(CONFIG, checkpoint_every=3, photo_cache_mb=0)
    assert same_bits(Trainer(capture, harmless, resume=path).train(), model)
    with pytest.raises(InputError, match="steps was 40, not 50; seed was 0, not 1"):
        Trainer(capture, replace(CONFIG, steps=50, seed=1), resume=path)


def test_a_capture_may_move_but_not_change(capture, saved, tmp_path):
    path, model = saved
    moved = load_capture(save_tiny_capture(tmp_path))
    assert same_bits(Trainer(moved, resume=path).train(), model)

    first, second, *rest = capture.views
    reposed = replace(capture, views=(replace(first, camera=second.camera), second, *rest))
    with Image.open(moved.views[3].path) as photo:
        photo.rotate(180).save(moved.views[3].path)
    others = {
        "photos": moved,
        "cameras": reposed,
        "points": replace(capture, points=capture.points[1:], colors=capture.colors[1:]),
        "names, photos, cameras": replace(capture, views=capture.views[1:]),
    }
    for cause, other in others.items():
        with pytest.raises(InputError, match=f"another capture.*differ: {cause}$"):
            Trainer(other, resume=path)


def test_a_run_may_start_from_the_folder_of_another(capture, saved, tmp_path):
    write_ply(tmp_path / "splats.ply", saved[1])
    first = Trainer(capture, TrainConfig(steps=2, init=tmp_path))
    first.step()
    first.save(tmp_path / "c.npz")
    assert same_bits(Trainer(capture, resume=tmp_path / "c.npz").train(), first.train())


def test_ctrl_c_saves_the_step_that_it_came_in_and_is_then_raised(capture, saved, tmp_path):
    def press(report):
        if report.step == 22:
            signal.raise_signal(signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        with pytest.raises(KeyboardInterrupt):
            Trainer(capture, CONFIG).train(press, checkpoint=tmp_path / "c.npz")
    finally:
        assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    assert read_header(tmp_path / "c.npz").step == 22
    assert same_bits(Trainer(capture, resume=tmp_path / "c.npz").train(), saved[1])
