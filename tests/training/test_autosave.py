"""Checkpoints by the clock."""

import pytest

from splatwise import TrainConfig, Trainer, load_capture
from tests.training.captures import save_tiny_capture


@pytest.mark.parametrize(
    ("every", "seconds_to_save", "want"),
    [(2000, 0, [3, 6, 9]), (4, 0, [3, 4, 7, 8]), (2000, 10, [3, 9]), (0, 0, [])],
)
def test_saves_come_every_few_minutes_unless_they_are_slow(
    tmp_path, monkeypatch, every, seconds_to_save, want
):
    capture, clock, saves = load_capture(save_tiny_capture(tmp_path)), [], []
    trainer = Trainer(capture, TrainConfig(steps=10, checkpoint_every=every))

    def save(_):
        saves.append(trainer.steps_done)
        clock.append(seconds_to_save)

    monkeypatch.setattr("splatwise.training.autosave.monotonic", lambda: sum(clock))
    monkeypatch.setattr(trainer, "save", save)
    trainer.train(lambda _: clock.append(60), checkpoint=tmp_path / "unwritten.npz")
    assert saves == want
