"""Telling apart the things that people train from."""

import os
from enum import Enum
from pathlib import Path

from splatwise.captures.colmap import listings_in
from splatwise.captures.folders import examples
from splatwise.captures.photos import is_photo
from splatwise.core.errors import InputError

_TRANSFORMS = ("transforms.json", "transforms_train.json")
_VIDEOS = {".3gp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
_VIDEOS |= {".mxf", ".ts", ".webm", ".wmv"}
_UNREADABLE = {".arw", ".cr2", ".cr3", ".dng", ".exr", ".heic", ".heif", ".nef", ".orf", ".raf"}
_NOT_PHOTOS = {"depth", "depths", "mask", "masks", "__MACOSX", "@eaDir"}  # of subfolders
_EXPECTED = "a COLMAP folder, a transforms.json, a folder of photos or a video"


class Kind(Enum):
    COLMAP = "COLMAP model"
    TRANSFORMS = "transforms.json"
    PHOTOS = "folder of photos"
    VIDEO = "video"

    @property
    def posed(self) -> bool:
        return self in (Kind.COLMAP, Kind.TRANSFORMS)


def identify(path: Path) -> tuple[Kind, Path]:
    """What `path` is, and the file or folder to read. A COLMAP model wins, for its points."""
    if not path.exists():
        raise InputError(f"{path} does not exist; expected {_EXPECTED}")
    if path.is_file() and path.suffix.lower() == ".json":
        return Kind.TRANSFORMS, path
    if path.is_file() and path.suffix.lower() in _VIDEOS:
        return Kind.VIDEO, path
    if not path.is_dir():
        raise InputError(f"{path} is not {_EXPECTED}")

    if listings_in(path):
        return Kind.COLMAP, path
    for name in _TRANSFORMS:
        if (path / name).is_file():
            return Kind.TRANSFORMS, path / name
    folder = path / "images" if (path / "images").is_dir() else path
    files = files_under(folder)
    if any(map(is_photo, files)):
        return Kind.PHOTOS, folder
    if complaint := unreadable_among(files):
        raise InputError(f"{folder}: {complaint}")
    if videos := [file.name for file in files if file.suffix.lower() in _VIDEOS]:
        raise InputError(f"{folder} has no photos; to use a video, name it: {examples(videos)}")
    raise InputError(f"{path} has no COLMAP model, transforms.json or photos")


def files_under(folder: Path) -> list[Path]:
    """The files that may be photos, sorted: none that is hidden, a mask or a depth map."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_PHOTOS]
        files += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(files)


def unreadable_among(files: list[Path]) -> str | None:
    """What to say of HEIC and raw photos that have no readable twin, if there are any."""
    twins = {file.with_suffix("") for file in files if is_photo(file)}
    alone = [file for file in files if file.with_suffix("") not in twins]
    if names := [file.name for file in alone if file.suffix.lower() in _UNREADABLE]:
        return f"{len(names)} HEIC or raw photos cannot be read ({examples(names)}); export as JPEG"
    return None
