"""Knowing the poses that a model was trained on again, by a few of them.

Each solving of poses has a frame and a scale of its own, in which any other's model is nonsense.
"""

import math
import os
import re
import unicodedata
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median_low

import numpy as np
import torch

from splatwise.captures.capture import Capture, View
from splatwise.captures.panoramas import one_per_photo
from splatwise.core.errors import InputError
from splatwise.core.similarity import Array, Similarity, procrustes
from splatwise.core.splats import Landmark, Landmarks, Splats, Vector, vector

_CAMERAS = 8
_CLOUD = -1  # the key of the points' landmark
# Shifts, in lengths of a landmark:
_ROUNDING = 1e-3  # about a pixel
_ANOTHER_FRAME = 0.05


def landmarks_of(capture: Capture) -> Landmarks:
    """Of the cloud, and of the cameras with the lowest keys, which are as good as drawn by lot."""
    return Landmarks(tuple(sorted(_all_of(capture))[: _CAMERAS + 1]))


def cameras_in(landmarks: Landmarks | None) -> tuple[Array, Array]:
    """The eyes and the unit lines of sight, [N, 3] each, of the cameras that a model records."""
    marks = (
        [x[1:] for x in landmarks.marks if x.key != _CLOUD and x.start != x.end]
        if landmarks
        else []
    )
    eyes, ends = np.reshape(marks, (-1, 2, 3)).swapaxes(0, 1)
    return eyes, (ends - eyes) / np.linalg.norm(ends - eyes, axis=1, keepdims=True)


def check_poses(splats: Splats, capture: Capture, model: Path, source: Path) -> None:
    """Refuse poses that are surely not those of the model, and warn of any that may not be."""
    if not (own := splats.staging.poses):
        return
    shift = np.subtract(splats.origin, capture.origin)
    recorded = {mark.key: mark for mark in own.marks}
    shifts: dict[int, float] = {}
    for mark in _all_of(capture):
        if then := recorded.get(mark.key):
            shifts[mark.key] = min(_shift(then, mark, shift), shifts.get(mark.key, math.inf))
    cloud = shifts.pop(_CLOUD, None)
    if not shifts and own.moved:
        cloud = None  # its landmark lies along the axes, so does not turn with it
    # With no photo in common, as in a test file, only the points can tell.
    distance = median_low(shifts.values()) if shifts else cloud or 0.0
    if distance <= (_ROUNDING if shifts else _ANOTHER_FRAME):
        return

    if own.moved:
        message = f"{model} has been moved since it was trained, and the poses in {source} do not "
        warnings.warn(message + "match it; the pictures will not match the photos", stacklevel=2)
    elif shifts and min(distance, math.inf if cloud is None else cloud) > _ANOTHER_FRAME:
        raise InputError(
            f"{model} was trained on other poses than those in {source}, which may have been "
            "solved again since: name the capture that it was trained on, or train on this one"
        )
    else:
        what = "poses" if shifts else "photos and points"
        warnings.warn(
            f"{model} was trained on other {what} than those in {source}; "
            "unless both are in the same coordinates, the pictures will not match the photos",
            stacklevel=2,
        )


def following(capture: Capture, splats: Splats) -> Capture:
    """The capture relative to the model's origin, and moved as the model has been since."""
    if splats.staging.poses is None and not any(splats.origin):
        return capture  # another tool knows no origin, and took the poses as their files have them
    move = Similarity(1.0, np.eye(3), np.subtract(capture.origin, splats.origin))
    if (own := splats.staging.poses) and own.moved:
        recorded = {mark.key: mark for mark in own.marks if mark.key != _CLOUD}
        pairs = [(x[1:], recorded[x.key][1:]) for x in _all_of(capture) if x.key in recorded]
        if len(pairs) > 1:
            move = _similarity(*np.transpose(pairs, (1, 2, 0, 3)))
    if (move.matrix == np.eye(4)).all():
        return capture

    def carried(view: View) -> View:
        pose = view.camera.viewmat.double().inverse().numpy(force=True)
        pose[:3, :3], pose[:3, 3] = move.rotation @ pose[:3, :3], move(pose[:3, 3])
        viewmat = torch.from_numpy(np.linalg.inv(pose)).float()
        return replace(view, camera=replace(view.camera, viewmat=viewmat))

    return replace(
        capture,
        views=tuple(map(carried, capture.views)),
        test_views=tuple(map(carried, capture.test_views)),
        points=torch.from_numpy(move(capture.points.double().numpy())).float(),
        origin=splats.origin,
        up=capture.up and vector(move.rotation @ capture.up),
    )


def _similarity(ours: Array, theirs: Array) -> Similarity:
    """From landmarks [2, N, 3], starts and then ends, to the same ones elsewhere.

    A line of sight is as long as its capture is wide, which a subset changes. So the eyes alone
    give the scale, unless they are all in one place.
    """
    spreads = [np.linalg.norm(x[0].std(axis=0)) for x in (ours, theirs)]
    lengths = [np.linalg.norm(x[1, 0] - x[0, 0]) for x in (ours, theirs)]
    if spreads[0] > _ANOTHER_FRAME * lengths[0]:
        stretch = lengths[1] / lengths[0] * spreads[0] / spreads[1]
        ours = ours[0] + stretch * (ours - ours[0])
    return procrustes(ours.reshape(-1, 3), theirs.reshape(-1, 3))


def _all_of(capture: Capture) -> Iterator[Landmark]:
    if len(capture.points) and not capture.guessed:
        low, high = np.quantile(capture.points.numpy(force=True), [0.25, 0.75], axis=0)
        yield Landmark(_CLOUD, _rounded(low), _rounded(high))
    scale = capture.scale
    for view in one_per_photo(capture.views):
        pose = view.camera.camtoworld.numpy(force=True)
        yield Landmark(
            _key(view), _rounded(pose[:3, 3]), _rounded(pose[:3, 3] + scale * pose[:3, 2])
        )


def _key(view: View) -> int:
    """The same for a copy at another size. With the folder, as Blender's splits share names."""
    folder = re.sub(r"^images_[0-9]+$", "images", view.path.parent.name)
    return zlib.crc32(os.fsencode(unicodedata.normalize("NFC", f"{folder}/{view.path.stem}")))


def _shift(then: Landmark, now: Landmark, origin: np.ndarray) -> float:
    """How far it has moved or turned. A camera's length is the scene's, which a subset changes."""
    length = math.dist(then.start, then.end)
    if not length or not (ratio := math.dist(now.start, now.end) / length):
        return 0.0
    step = np.subtract(now.end, now.start) / (1 if now.key == _CLOUD else ratio)
    turn = math.dist(np.subtract(then.end, then.start), step)
    return max(math.dist(then.start + origin, now.start), turn) / length


def _rounded(point: np.ndarray) -> Vector:
    return vector(float(f"{value:.7g}") for value in point)  # as a header holds them as text
