"""COLMAP's sparse models: https://colmap.github.io/format.html."""

import warnings
from pathlib import Path

import numpy as np

from splatwise.captures.clouds import cloud_among
from splatwise.captures.colmap import binary, text
from splatwise.captures.colmap.binary import write_model
from splatwise.captures.colmap.model import ColmapCamera, ColmapImage, Model
from splatwise.core.errors import InputError

__all__ = ["ColmapCamera", "ColmapImage", "Model", "listings_in", "read_model", "write_model"]


def read_model(capture: Path) -> Model:
    """The sparse model under `capture` that poses the most photos."""
    listings = listings_in(capture)
    if not listings:
        raise InputError(
            f"{capture}: no COLMAP model found; expected cameras.bin and images.bin "
            "(or .txt) in its sparse/0 or sparse folder"
        )
    readers = {".bin": binary, ".txt": text}
    try:
        listed = {listing: readers[listing.suffix].read_images(listing) for listing in listings}
        best, images = max(listed.items(), key=lambda item: len(item[1]))
        reader = readers[best.suffix]
        cameras = reader.read_cameras(best.with_stem("cameras"))
        points, colors = np.empty((0, 3)), np.empty((0, 3), np.uint8)
        if best.with_stem("points3D").exists():
            points, colors = reader.read_points(best.with_stem("points3D"))
        if not len(points):  # exporters for Inria's trainer often write only the PLY that it reads
            # A cloud beside a transforms.json is in that file's coordinates.
            folders = [best.parent] + [capture] * (not any(capture.glob("transforms*.json")))
            points, colors = cloud_among(folders, first=["points3D.ply"])
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    if not images:
        raise InputError(f"{best}: the model has no posed photos")
    for image in images:
        if image.camera_id not in cameras:
            raise InputError(
                f"{best}: {image.name} uses camera {image.camera_id}, "
                f"which is not in cameras{best.suffix}"
            )
    if len(listings) > 1:
        warnings.warn(
            f"{capture} holds {len(listings)} COLMAP models; using {best.parent}, "
            f"which has the most photos ({len(images)})",
            stacklevel=3,
        )
    return Model(cameras, images, points, colors)


def listings_in(capture: Path) -> list[Path]:
    """Each model's `images` file. Binary wins over text in the same folder, as in COLMAP."""
    patterns = ("sparse/*/", "sparse/", "colmap/sparse/*/", "")
    found = {
        listing.parent: listing
        for name in ("images.txt", "images.bin")
        for pattern in patterns
        for listing in capture.glob(pattern + name)
    }
    return sorted(found.values())
