"""Which of a capture's photos a run trains on, and warning of scores on those."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from splatwise.captures import Capture, View
from splatwise.captures.folders import examples
from splatwise.core.errors import InputError
from splatwise.core.output import MODEL
from splatwise.evaluation.splits import hold_out
from splatwise.training.checkpoint import CHECKPOINT, Checkpoint
from splatwise.training.config import TrainConfig
from splatwise.training.revisions import posed_as_in


def split_for(capture: Capture, config: TrainConfig) -> tuple[list[View], list[View]]:
    """The views to train on, which never include the capture's test split, and those to score."""
    return hold_out(capture) if config.eval else (list(capture.train_views), [])


def warn_if_trained_on(model: Path, capture: Capture, scored: Sequence[View]) -> None:
    """Only a run's checkpoint tells what it saw, so any other model is taken on trust."""
    run = model.parent if model.name == MODEL else model
    try:
        with Checkpoint(run / CHECKPOINT) as saved:
            if saved.header.plan.revision == 1 or not capture.train_views:
                capture = replace(capture, test_views=())
            known = replace(capture, views=tuple(posed_as_in(saved, capture.views)))
            trained = {view.path for view in split_for(known, saved.header.config)[0]}
    except InputError:
        return
    if seen := [view.name for view in scored if view.path in trained]:
        warnings.warn(
            f"{model} was trained on {len(seen)} of the {len(scored)} photos that it is scored on "
            f"({examples(seen)}), which raises its scores; a new `train --eval` holds them out",
            stacklevel=2,
        )
