"""From a solver's files to a `Capture`."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splatwise.captures.capture import Capture, View
from splatwise.captures.colmap import Model, listings_in, read_model
from splatwise.captures.folders import (
    examples,
    find_photos,
    find_picture,
    local_name,
    photo_folder,
)
from splatwise.captures.georeference import georeferenced
from splatwise.captures.kinds import Kind, identify
from splatwise.captures.lists import Listed, ViewIndex, lists_in_folders, lists_in_table, split_by
from splatwise.captures.panoramas import rig_of, with_all_faces
from splatwise.captures.photos import MAX_SIZE
from splatwise.captures.strays import eyes_of, remote, sees_the_scene
from splatwise.captures.sweeping import sweep_points
from splatwise.captures.transforms import frame_values, read_frames, read_seeds, read_table
from splatwise.captures.views import Sizing, eyes_in, views_of
from splatwise.core.errors import InputError
from splatwise.core.splats import Vector, choose_origin

_FEWEST_POINTS = 4  # each needs three neighbours to be sized by
_FARTHEST_POINT = 1e18  # whose square float32 still holds


def load_capture(
    path: str | os.PathLike[str], downscale: int = 1, *, max_size: int | None = None
) -> Capture:
    """Read posed photos and their seed points.

    Photos are decoded on demand and undistorted: to a pinhole view or, where that would lose much,
    to an ideal fisheye's. A 360 panorama gives six pinhole views, the faces of a cube.
    A capture without points gets some by comparing its photos.
    Truncated photos, and cameras solved as NaN or far astray, are left out with a warning.

    Args:
        path: A COLMAP folder, a transforms.json, or the folder that holds one.
        downscale: Divides the photos' sides, by way of an `images_N` folder where there is one.
        max_size: The most pixels on a photo's longer side, after that. By default 1600.

    Returns:
        A `Capture`, in the coordinates of its files less its `origin`.

    Raises:
        InputError: For a damaged capture, or for photos that have no poses yet, which
            `splatwise poses` solves.

    Example:
        >>> capture = splatwise.load_capture("garden", max_size=800)  # doctest: +SKIP
        >>> view = capture.views[0]  # doctest: +SKIP
        >>> camera, photo = view.camera, view.photo() / 255  # doctest: +SKIP
    """
    root = Path(path)
    max_size = MAX_SIZE if max_size is None else max_size
    for name, value in (("downscale", downscale), ("max_size", max_size)):
        if value < 1:
            raise InputError(f"{name} must be 1 or more, not {value}")
    kind, source = identify(root)
    if not kind.posed:
        raise InputError(f"{root} has no poses; `splatwise poses` or `splatwise train` solves them")
    sizing = Sizing(downscale, max_size)
    if kind is Kind.COLMAP:
        capture = georeferenced(_load_colmap(source, sizing), source)
    else:
        capture = _load_transforms(source, sizing)
    capture = with_all_faces(capture)
    if len(capture.points):
        return capture
    views = capture.train_views or capture.views
    far = remote(eyes_of([view.camera for view in views]), capture.points)
    points, colors = sweep_points([view for view, x in zip(views, far, strict=True) if not x])
    return replace(capture, points=points, colors=colors, guessed=True)


def _load_colmap(root: Path, sizing: Sizing) -> Capture:
    model = read_model(root)
    folder, factor = photo_folder(root, sizing.downscale)
    named = {_within(folder, image.name): image for image in model.images}
    if len(named) < len(model.images):
        warnings.warn(f"{root}: the model poses some photos twice; using the last", stacklevel=3)
    files = find_photos(folder, list(named), folder)
    model = replace(model, images=[replace(named[name], name=name) for name in files])
    capture = _capture_of(root, model, files, factor, sizing)

    lists = lists_in_folders([root, *(listing.parent for listing in listings_in(root))])
    # nerfstudio keeps COLMAP's model, but names masks and splits only in its own file.
    if table := _optional_table(path := root / "transforms.json"):
        capture = replace(capture, views=_with_masks(capture.views, path, table))
        lists |= lists_in_table(path, table)
    # A test file's poses may be in other coordinates than the model's, but its names hold.
    if table := _optional_table(path := root / "transforms_test.json"):
        lists.setdefault("test", Listed(str(path), list(frame_values(table, "file_path"))))
    return _with_split(replace(capture, folder=root), lists)


def _load_transforms(path: Path, sizing: Sizing) -> Capture:
    table = read_table(path)
    model, files, factor = read_frames(path, table, sizing.downscale)
    points, colors = read_seeds(path, table)
    capture = _capture_of(path, replace(model, points=points, colors=colors), files, factor, sizing)
    capture = replace(capture, views=_with_masks(capture.views, path, table), folder=path.parent)
    if path.stem.lower().endswith("_test"):
        return replace(capture, test_views=capture.views)
    capture = _with_split(capture, lists_in_folders([path.parent]) | lists_in_table(path, table))
    if capture.test_views:
        return capture
    try:
        return replace(capture, test_views=_separate_test_views(capture, path, table, sizing))
    except InputError as error:
        warnings.warn(f"the capture's test split is not used: {error}", stacklevel=3)
        return capture


def _within(folder: Path, name: str) -> str:
    """A COLMAP name, which starts from the photos' folder or, by mistake, from the one above."""
    name = local_name(folder, name)
    return name if (folder / "images").is_dir() else name.removeprefix("images/")


def _capture_of(
    source: Path, model: Model, files: dict[str, Path], factor: int, sizing: Sizing
) -> Capture:
    """With no points at all if there are too few."""
    finite = (np.abs(model.points) < _FARTHEST_POINT).all(axis=1)
    if not finite.all():
        warnings.warn(f"{source}: dropped {(~finite).sum()} NaN or infinite points", stacklevel=4)
    points, colors = model.points[finite], model.colors[finite]
    origin = _origin(eyes_in(source, model), points)
    if max(len(np.unique(axis)) for axis in points.T) < _FEWEST_POINTS:
        warnings.warn(
            f"{source} has too few distinct 3D points ({len(np.unique(points, axis=0))}); "
            "starting from points found by comparing the photos",
            stacklevel=4,
        )
        points, colors = points[:0], colors[:0]
    local = torch.from_numpy(points - np.array(origin)).float()

    views, left_out = views_of(source, model, files, factor, sizing, origin)
    left_out |= {view.name: view for view in _strays(source, views, local)}
    kept = tuple(view for view in views if view.name not in left_out)
    return Capture(kept, local, torch.from_numpy(colors) / 255, origin, left_out=left_out)


def _strays(source: Path, views: Sequence[View], points: Tensor) -> list[View]:
    """Those that lie far from the rest and do not look at the scene, as an overview would."""
    eyes = eyes_of([view.camera for view in views])
    far = remote(eyes, points)
    landmarks = points if len(points) else torch.from_numpy(eyes[~far]).float()
    outliers = [view for view, is_far in zip(views, far, strict=True) if is_far]
    strays = [
        view
        for view in outliers
        if not any(sees_the_scene(x.camera, landmarks, len(views)) for x in rig_of(view))
    ]
    for some, what in (
        (strays, "and see little or nothing of the scene, so they are left out"),
        (
            [x for x in outliers if x not in strays],
            "so they are used, but not for the scene's scale",
        ),
    ):
        if names := [view.name for view in some]:
            warnings.warn(
                f"{source}: {len(names)} cameras lie far from the rest, {what}: {examples(names)}",
                stacklevel=5,
            )
    return strays


def _origin(eyes: NDArray[np.float64], points: NDArray[np.float64]) -> Vector:
    """An origin near the subject, if the capture's own is too far away for float32."""
    # Medians, as solvers leave stray points at great distances.
    centre = np.median(points if len(points) >= _FEWEST_POINTS else eyes, axis=0)
    return choose_origin(centre, float(np.median(np.linalg.norm(eyes - centre, axis=1))))


def _optional_table(path: Path) -> dict[str, Any] | None:
    try:
        return read_table(path) if path.is_file() else None
    except InputError as error:
        warnings.warn(f"{error}; any masks or splits that it names are not used", stacklevel=4)
        return None


def _with_masks(views: Sequence[View], path: Path, table: dict[str, Any]) -> tuple[View, ...]:
    index, masks, missing = ViewIndex(views), {}, set()
    for photo, name in frame_values(table, "mask_path").items():
        if view := index.find(photo):
            masks[view] = find_picture(path.parent, local_name(path.parent, name))
            missing |= set() if masks[view] else {name}
    if missing:
        names = examples(sorted(missing))
        warnings.warn(f"{path} names {len(missing)} masks that do not exist: {names}", stacklevel=4)
    return tuple(replace(view, mask=masks.get(view)) for view in views)


def _with_split(capture: Capture, lists: dict[str, Listed]) -> Capture:
    test, unused = split_by(lists, capture.views, capture.left_out)
    left_out = {**capture.left_out, **{view.name: view for view in unused}}
    views = tuple(view for view in capture.views if view.name not in left_out)
    return replace(capture, views=views, test_views=tuple(test), left_out=left_out)


def _separate_test_views(
    capture: Capture, path: Path, table: dict[str, Any], sizing: Sizing
) -> tuple[View, ...]:
    """Those of ScanNet++'s `test_frames`, or else of a Blender scene's test or validation file."""
    if isinstance(frames := table.get("test_frames"), list) and frames:
        table = table | {"frames": frames}
    else:
        stem = path.stem.removesuffix("_train")
        siblings = (path.with_stem(f"{stem}_{split}") for split in ("test", "val"))
        if not (sibling := next(filter(Path.is_file, siblings), None)):
            return ()
        path, table = sibling, read_table(sibling)
    model, files, factor = read_frames(path, table, sizing.downscale)
    views, _ = views_of(path, model, files, factor, sizing, capture.origin)
    tested = _with_masks(views, path, table)

    paths = {view.path for view in tested}
    if all(view.path in paths for view in capture.views):  # a copy, for trainers that demand one
        raise InputError(f"{path} leaves no photo to train on")
    others = {view.name for view in capture.views if view.path not in paths}
    if any(view.name in others for view in tested):  # Blender counts from r_0 in each folder
        folder = tested[0].path.absolute().parents[tested[0].name.count("/")].name
        return tuple(replace(view, name=f"{folder}/{view.name}") for view in tested)
    return tested
