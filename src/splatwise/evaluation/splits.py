"""Which photos a model is trained on, and which it is scored on."""

from splatwise.captures import Capture, View
from splatwise.captures.panoramas import photo_name
from splatwise.core.errors import InputError

_HOLD_OUT_EVERY = 8


def hold_out(capture: Capture) -> tuple[list[View], list[View]]:
    """The views to train on and those to score on.

    Those are the capture's own test split, or else every 8th by name, from the first. A photo that
    was left out keeps its turn, so that the others stay on their sides. A panorama goes whole.
    """
    if capture.test_views:
        return list(capture.train_views), list(capture.test_views)
    views = sorted(capture.views, key=lambda view: view.name)
    photos = {photo_name(view) for view in views}
    tested = set(sorted(photos | capture.left_out.keys())[::_HOLD_OUT_EVERY])
    if len(photos) < 2 or photos <= tested:
        raise InputError("holding out photos for evaluation needs a capture of 2 photos or more")
    scored = photos & tested - capture.left_out.keys()
    if not scored:
        tested = scored = {min(photos)}
    training = [view for view in views if photo_name(view) not in tested]
    return training, [view for view in views if photo_name(view) in scored]
