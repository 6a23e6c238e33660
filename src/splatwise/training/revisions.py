"""A capture as an earlier release read it, for a run that began then. See `Plan.revision`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from splatwise.captures import Capture, View
from splatwise.captures.photos import is_whole
from splatwise.captures.sweeping import sweep_points
from splatwise.training.checkpoint import Checkpoint


def as_begun(capture: Capture, saved: Checkpoint) -> Capture:
    return _as_revision_1(capture, saved) if saved.header.plan.revision == 1 else capture


def _as_revision_1(capture: Capture, saved: Checkpoint) -> Capture:
    """It left no photo out, and knew no test split, colour profile or masks but those given."""
    back = [view for view in capture.left_out.values() if view]
    views = sorted([*capture.views, *back], key=lambda x: x.name) if back else [*capture.views]
    if len(views) > len(saved.cameras):  # it found no photo outside the capture's folder
        views = posed_as_in(saved, views) or views
    views = [replace(view, mask=None, to_srgb=False) for view in views]
    if back or capture.test_views or any(view.mask for view in capture.views):
        warnings.warn(
            f"{saved.path} was begun by an earlier release, and keeps the photos, the split and "
            "the masks that it began with",
            stacklevel=4,
        )
    damaged = {view.name: view for view in back if not is_whole(view.path)}  # not to be scored
    then = replace(capture, views=tuple(views), test_views=(), left_out=damaged, folder=None)

    # Without a cloud whose name it knew, it found seeds by comparing all the photos.
    same_photos = len(views) == len(capture.train_views)
    count = saved.header.inputs.get("points", len(capture.points))
    if capture.folder and (count != len(capture.points) or (capture.guessed and not same_photos)):
        points, colors = sweep_points(views)
        return replace(then, points=points, colors=colors, guessed=True)
    return then


def posed_as_in(saved: Checkpoint, views: Sequence[View]) -> list[View]:
    """The views whose poses are in the checkpoint."""
    theirs = np.nan_to_num(saved.cameras[:, :, :4].reshape(-1, 12))
    ours = np.array([view.camera.viewmat[:3].flatten().numpy() for view in views])
    gaps, _ = KDTree(theirs).query(ours)
    known = gaps <= 1e-5 * np.abs(ours).max(axis=1)
    return [view for view, is_known in zip(views, known, strict=True) if is_known]
