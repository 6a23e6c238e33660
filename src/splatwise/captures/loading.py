"""From a solver's files to a `Capture`."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from splatwise.captures.capture import Capture, View
from splatwise.captures.colmap import ColmapCamera, Model, read_model
from splatwise.captures.distortion import DISTORTIONS
from splatwise.captures.folders import find_photos, photo_folder
from splatwise.captures.kinds import Kind, identify
from splatwise.captures.lens import Lens
from splatwise.captures.photos import MAX_SIZE, Size, bounded, photo_size, same_proportions
from splatwise.captures.sweeping import sweep_points
from splatwise.captures.transforms import read_transforms
from splatwise.core.errors import InputError
from splatwise.core.splats import choose_origin

_FEWEST_POINTS = 4  # each needs three neighbours to be sized by
_FARTHEST_POINT = 1e18  # whose square float32 still holds


def load_capture(
    path: str | os.PathLike[str], downscale: int = 1, *, max_size: int | None = None
) -> Capture:
    """Read posed photos and their seed points.

    Photos are decoded on demand and undistorted: to a pinhole view or, where that would lose much,
    to an ideal fisheye's. A capture without points gets some by comparing its photos.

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
    read = _read_colmap if kind is Kind.COLMAP else read_transforms
    model, files, factor = read(source, downscale)
    images = sorted(model.images, key=lambda image: image.name)
    lenses = {id_: _lens(root, model.cameras[id_]) for id_ in {image.camera_id for image in images}}

    finite = (np.abs(model.points) < _FARTHEST_POINT).all(axis=1)
    if not finite.all():
        warnings.warn(f"{root}: dropped {(~finite).sum()} NaN or infinite points", stacklevel=2)
    points, colors = model.points[finite], model.colors[finite]

    # Poses stay in float64 until they are relative to the origin.
    rotations = Rotation.from_quat(
        np.roll([image.quat for image in images], -1, axis=1)
    ).as_matrix()
    translations = np.array([image.translation for image in images])
    origin = _origin(-np.einsum("vji,vj->vi", rotations, translations), points)
    viewmats = torch.eye(4).repeat(len(images), 1, 1)
    viewmats[:, :3, :3] = torch.from_numpy(rotations)
    viewmats[:, :3, 3] = torch.from_numpy(translations + rotations @ np.array(origin))

    views = []
    for image, viewmat in zip(images, viewmats, strict=True):
        file, lens = files[image.name], lenses[image.camera_id]
        size, upright = _as_solved(file, model.cameras[image.camera_id])
        camera = lens.camera(viewmat, *bounded(size, min(max(size) * factor / downscale, max_size)))
        views.append(View(image.name, file, camera, lens if lens.distorts else None, upright))

    if max(len(np.unique(axis)) for axis in points.T) < _FEWEST_POINTS:
        warnings.warn(
            f"{root} has too few distinct 3D points ({len(np.unique(points, axis=0))}); "
            "starting from points found by comparing the photos",
            stacklevel=2,
        )
        return Capture(tuple(views), *sweep_points(views), origin, guessed=True)
    local = torch.from_numpy(points - np.array(origin)).float()
    return Capture(tuple(views), local, torch.from_numpy(colors) / 255, origin)


def _read_colmap(root: Path, downscale: int) -> tuple[Model, dict[str, Path], int]:
    """The model less its images that lack a file, the files, and the N of their `images_N`."""
    model = read_model(root)
    named = {image.name.replace("\\", "/"): image for image in model.images}
    if len(named) < len(model.images):
        warnings.warn(f"{root}: the model poses some photos twice; using the last", stacklevel=3)
    folder, factor = photo_folder(root, downscale)
    files = find_photos(folder, list(named))
    return replace(model, images=[replace(named[name], name=name) for name in files]), files, factor


def _lens(root: Path, intrinsics: ColmapCamera) -> Lens:
    if intrinsics.model not in DISTORTIONS:
        raise InputError(
            f"{root}: the camera model {intrinsics.model} is not supported, only perspective and "
            "fisheye lenses; cut each panorama into perspective views, and pose those"
        )
    lens = Lens.of(intrinsics)
    if lens.ideal is None:
        raise InputError(
            f"{root}: the {intrinsics.model} camera {intrinsics.params} distorts too strongly "
            "to undo; its calibration has probably failed"
        )
    return lens


def _as_solved(file: Path, solved: ColmapCamera) -> tuple[Size, bool]:
    """The photo's size, and whether it takes the EXIF rotation to give the camera's proportions."""
    for upright in (False, True):
        width, height = size = photo_size(file, upright=upright)
        if same_proportions(size, (solved.width, solved.height)):
            return size, upright
    raise InputError(
        f"{file} is {width}x{height}, but its pose was solved at {solved.width}x"
        f"{solved.height}; it has been rotated or cropped since"
    )


def _origin(eyes: NDArray[np.float64], points: NDArray[np.float64]) -> tuple[float, float, float]:
    """An origin near the subject, if the capture's own is too far away for float32."""
    # Medians, as solvers leave stray points at great distances.
    centre = np.median(points if len(points) >= _FEWEST_POINTS else eyes, axis=0)
    return choose_origin(centre, float(np.median(np.linalg.norm(eyes - centre, axis=1))))
