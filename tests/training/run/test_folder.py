from contextlib import contextmanager

from splatwise.training.config import TrainConfig
from splatwise.training.run.folder import train_to_folder
from tests.training.captures import save_tiny_capture


def test_a_watcher_is_entered_around_training_and_told_of_every_step(tmp_path):
    seen = []

    @contextmanager
    def watch(trainer, log):
        seen.append(f"enter at {trainer.steps_done}")
        yield lambda report: seen.append(report.step)
        seen.append(f"leave at {trainer.steps_done}")

    capture = save_tiny_capture(tmp_path / "capture")
    train_to_folder(capture, tmp_path / "out", TrainConfig(steps=3), watch=watch)
    assert seen == ["enter at 0", 1, 2, 3, "leave at 3"]
