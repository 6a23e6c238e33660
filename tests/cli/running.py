"""Running the command, and looking at what it wrote."""

import json

from splatwise.cli import main
from splatwise.training.state import TrainState


def splatwise(*arguments):
    return main([str(argument) for argument in arguments])


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def log_of(folder):
    """The log's entries, less their times."""
    lines = (folder / "log.jsonl").read_text().splitlines()
    return [json.loads(line) | {"seconds": None} for line in lines]


def assert_same_run(folder, unbroken):
    assert (folder / "splats.ply").read_bytes() == (unbroken / "splats.ply").read_bytes()
    assert log_of(folder) == log_of(unbroken)
    assert contents(folder).keys() == contents(unbroken).keys()


def during_step(monkeypatch, when, action):
    step = TrainState.step

    def disturbed(self, index, photos):
        if index == when:
            monkeypatch.setattr(TrainState, "step", step)
            action()
        return step(self, index, photos)

    monkeypatch.setattr(TrainState, "step", disturbed)
