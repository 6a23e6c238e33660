"""From a model's cameras and their photos' files to `View`s, less those that cannot be used."""

import math
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from splatwise.captures.capture import View
from splatwise.captures.colmap import ColmapCamera, ColmapImage, Model
from splatwise.captures.folders import examples, short_names
from splatwise.captures.lens import Lens
from splatwise.captures.panoramas import (
    EQUIRECTANGULAR,
    FACE_LENS,
    FACES_ACROSS,
    Face,
    check_panorama,
)
from splatwise.captures.photos import Size, bounded, is_whole, photo_size, same_proportions
from splatwise.core.errors import InputError
from splatwise.core.splats import Vector

_MOST_THREADS = 4


class Sizing(NamedTuple):
    downscale: int
    max_size: int


def eyes_in(source: Path, model: Model) -> NDArray[np.float64]:
    """[V, 3], where the cameras stand that have a finite pose."""
    rotations, translations = _poses(source, [x for x in model.images if x.is_finite])
    return np.asarray(-np.einsum("vji,vj->vi", rotations, translations))


def views_of(
    source: Path,
    model: Model,
    files: Mapping[str, Path],
    factor: int,  # the N of the files' `images_N`
    sizing: Sizing,
    origin: Vector,
) -> tuple[list[View], dict[str, View | None]]:
    """The views by name, and the photos left out, as in `Capture.left_out`."""
    names = {name: name for name in files} | short_names(files)
    listed = sorted(model.images, key=lambda image: names[image.name])
    lenses = {id_: _lens(model.cameras[id_]) for id_ in {x.camera_id for x in listed}}
    images = [image for image in listed if image.is_finite and lenses[image.camera_id]]
    if failed := [x for x in listed if not (x.is_finite and lenses[x.camera_id])]:
        _leave_out(source, [names[x.name] for x in failed], _failure(failed[0], model), len(listed))

    # Poses stay in float64 until they are relative to the origin.
    rotations, translations = _poses(source, images)
    viewmats = torch.eye(4).repeat(len(images), 1, 1)
    viewmats[:, :3, :3] = torch.from_numpy(rotations)
    viewmats[:, :3, 3] = torch.from_numpy(translations + rotations @ np.array(origin))

    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
        wholes = list(pool.map(is_whole, (files[image.name] for image in images)))
    views, causes = [], []
    damaged: dict[str, View | None] = {}
    for image, viewmat, whole in zip(images, viewmats, wholes, strict=True):
        name, file, lens = names[image.name], files[image.name], lenses[image.camera_id]
        assert lens is not None
        try:
            size, upright = _as_solved(file, model.cameras[image.camera_id])
        except InputError as error:
            if whole:
                raise
            damaged[name] = None
            causes.append(str(error))
            continue
        kind = View
        if lens is FACE_LENS:
            check_panorama(file, size)
            kind, size = Face, (math.ceil(size[0] / FACES_ACROSS),) * 2
        longest = min(max(size) * factor / sizing.downscale, sizing.max_size)
        camera = lens.camera(viewmat, *bounded(size, longest))
        view = kind(name, file, camera, lens if lens.distorts else None, upright)
        if whole:
            views.append(view)
        else:
            damaged[name] = view
            causes.append(f"{file} is truncated or damaged")
    if damaged:
        _leave_out(source, list(damaged), causes[0], len(images))
    return views, dict.fromkeys(names[image.name] for image in failed) | damaged


def _leave_out(source: Path, names: Sequence[str], cause: str, total: int) -> None:
    """`cause` is that of the first."""
    if len(names) == total:
        raise InputError(f"{source}: none of its {total} photos can be used; {cause}")
    warnings.warn(
        f"{source}: leaving out {len(names)} of the {total} photos ({examples(names)}); {cause}",
        stacklevel=3,
    )


def _poses(
    source: Path, images: Sequence[ColmapImage]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """World to camera: [V, 3, 3] and [V, 3]."""
    if not images:
        raise InputError(f"{source}: no photo's pose is a finite rotation and translation")
    rotations = Rotation.from_quat(np.roll([image.quat for image in images], -1, axis=1))
    return rotations.as_matrix(), np.array([image.translation for image in images])


def _lens(intrinsics: ColmapCamera) -> Lens | None:
    """None if its calibration has failed."""
    if intrinsics.model == EQUIRECTANGULAR:
        return FACE_LENS
    lens = Lens.of(intrinsics)
    return lens if intrinsics.is_finite and lens.ideal else None


def _failure(image: ColmapImage, model: Model) -> str:
    camera = model.cameras[image.camera_id]
    if not image.is_finite:
        return f"the pose of {image.name} is not a finite rotation and translation"
    fault = "distorts too strongly to undo" if camera.is_finite else "is NaN or infinite"
    return f"the {camera.model} camera {camera.params} {fault}; its calibration has probably failed"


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
