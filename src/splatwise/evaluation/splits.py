"""Which photos a model is trained on, and which it is scored on."""

from collections.abc import Sequence

from splatwise.captures import View
from splatwise.core.errors import InputError

_HOLD_OUT_EVERY = 8


def hold_out(views: Sequence[View]) -> tuple[list[View], list[View]]:
    """The views to train on and those to score on: every 8th by name, from the first."""
    if len(views) < 2:
        raise InputError("holding out photos for evaluation needs a capture of 2 photos or more")
    training = sorted(views, key=lambda view: view.name)
    held_out = training[::_HOLD_OUT_EVERY]
    del training[::_HOLD_OUT_EVERY]
    return training, held_out
