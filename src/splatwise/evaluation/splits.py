"""Which photos a model is trained on, and which it is scored on."""

from splatwise.captures import Capture, View
from splatwise.core.errors import InputError

_HOLD_OUT_EVERY = 8


def hold_out(capture: Capture) -> tuple[list[View], list[View]]:
    """The views to train on and those to score on.

    Those are the capture's own test split, or else every 8th by name, from the first. A photo that
    was left out keeps its turn, so that the others stay on their sides.
    """
    if capture.test_views:
        return list(capture.train_views), list(capture.test_views)
    views = sorted(capture.views, key=lambda view: view.name)
    names = sorted({view.name for view in views} | capture.left_out.keys())
    tested = set(names[::_HOLD_OUT_EVERY])
    training = [view for view in views if view.name not in tested]
    held_out = [view for view in views if view.name in tested - capture.left_out.keys()]
    if len(views) < 2 or not training:
        raise InputError("holding out photos for evaluation needs a capture of 2 photos or more")
    return (training, held_out) if held_out else (views[1:], views[:1])
