"""A model's origin and staging as a few named values, which most formats can carry.

Where a format has three scales, discs are stored as thin ellipsoids, and the metadata says so.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from splatwise.core.splats import Landmark, Landmarks, Splats, Staging, Vector, Viewpoint, vector
from splatwise.core.unpacking import FormatError

Metadata = dict[str, Any]  # lists of numbers, but for the text `crs`

KEY = "splatwise"  # the first word of a comment, or the member of a JSON object
_LENGTHS = {"origin": 3, "up": 3, "view": 7, "antialiased": 1, "discs": 1, "poses": 7, "moved": 1}
_MOST_ROWS = {"poses": 64}  # of that length; the others have one
_LONGEST_CRS = 1000
_ANTIALIASED = "SplatRenderMode: mip"  # the comment that other tools know


def of(splats: Splats) -> Metadata:
    """Only what differs from the defaults."""
    staging, view, poses = splats.staging, splats.staging.view, splats.staging.poses
    metadata = {
        "origin": splats.origin if any(splats.origin) else None,
        "up": staging.up,
        "view": (*view.eye, *view.target, view.fov) if view else None,
        "antialiased": (1,) if staging.antialiased else None,
        "discs": (1,) if splats.flat else None,
        "poses": [x for m in poses.marks for x in (m.key, *m.start, *m.end)] if poses else None,
        "moved": (1,) if poses and poses.moved else None,
    }
    stored: Metadata = {name: [*map(float, x)] for name, x in metadata.items() if x is not None}
    return stored | ({"crs": checked_crs(staging.crs)} if staging.crs else {})


def origin_in(metadata: Metadata) -> Vector:
    return vector(metadata.get("origin", [0.0] * 3))


def applied(splats: Splats, stored: object) -> Splats:
    """`splats` with the metadata that a file holds."""
    metadata = checked(stored)
    up, view = metadata.get("up"), metadata.get("view")
    rows = _rows("poses", metadata.get("poses", []))
    marks = tuple(Landmark(int(row[0]), vector(row[1:4]), vector(row[4:])) for row in rows)
    staging = Staging(
        up=vector(up) if up else None,
        view=Viewpoint(vector(view[:3]), vector(view[3:6]), view[6]) if view else None,
        antialiased=any(metadata.get("antialiased", [])),
        poses=Landmarks(marks, any(metadata.get("moved", []))) if marks else None,
        crs=metadata.get("crs"),
    )
    log_scales = splats.log_scales
    if any(metadata.get("discs", [])):
        log_scales = log_scales[:, :2].contiguous()
    origin = origin_in(metadata) if "origin" in metadata else splats.origin
    return replace(splats, log_scales=log_scales, origin=origin, staging=staging)


def checked(stored: object) -> Metadata:
    """The metadata that a file holds. Names that a later version may add are passed over."""
    if not isinstance(stored, dict):
        raise FormatError(f"its {KEY} entry is not a table")
    metadata: Metadata = {name: _numbers(name, stored[name]) for name in _LENGTHS if name in stored}
    if "crs" in stored:
        metadata["crs"] = checked_crs(stored["crs"])
    if not _is_length(math.hypot(*metadata.get("up", [1]))):
        raise FormatError(f"its {KEY} up is no direction")
    if view := metadata.get("view"):
        eye, target, fov = view[:3], view[3:6], view[6]
        if not (_is_length(math.dist(eye, target)) and _is_length(fov) and fov < math.pi):
            raise FormatError(f"its {KEY} view looks nowhere")
    return metadata


def checked_crs(stored: object) -> str:
    text = stored.tolist() if isinstance(stored, np.ndarray) else stored
    if not (isinstance(text, str) and re.fullmatch(f"[ -~]{{1,{_LONGEST_CRS}}}", text)):
        raise FormatError(f"its {KEY} crs is not a line of text, such as EPSG:32615")
    return text


def to_comments(metadata: Metadata) -> list[str]:
    crs = [f"{KEY} crs {metadata['crs']}"] if "crs" in metadata else []
    return crs + [
        _ANTIALIASED if name == "antialiased" else " ".join([KEY, name, *map(repr, row)])
        for name, values in metadata.items()
        if name != "crs"
        for row in _rows(name, values)  # as some readers take only short lines
    ]


def from_comments(comments: Iterable[str]) -> Metadata:
    stored: dict[str, Any] = {}
    for comment in comments:
        words = comment.split()
        if comment.lower() == _ANTIALIASED.lower():
            stored["antialiased"] = ["1"]
        elif words[:2] == [KEY, "crs"]:
            stored["crs"] = " ".join(words[2:])
        elif words[:1] == [KEY] and words[1:]:
            earlier = stored.get(words[1], []) if words[1] in _MOST_ROWS else []
            stored[words[1]] = earlier + words[2:]
    return checked(stored)


def _is_length(value: float) -> bool:
    return 1e-18 < value < 1e18  # so that float32 holds its square


def _rows(name: str, values: list[float]) -> list[list[float]]:
    return [values[at : at + _LENGTHS[name]] for at in range(0, len(values), _LENGTHS[name])]


def _numbers(name: str, stored: Any) -> list[float]:
    with suppress(TypeError, ValueError, OverflowError):
        rows, rest = divmod(len(stored), _LENGTHS[name])
        fits = not rest and 1 <= rows <= _MOST_ROWS.get(name, 1)
        if fits and all(math.isfinite(float(value)) for value in stored):
            return [*map(float, stored)]
    raise FormatError(f"its {KEY} {name} is not {_LENGTHS[name]} finite numbers")
