"""Telling apart the things that people train from."""

import warnings
from enum import Enum
from pathlib import Path

from splatwise.captures.archives import is_archive, unpacked
from splatwise.captures.colmap import listings_in
from splatwise.captures.folders import examples
from splatwise.captures.footage import footage_in, is_video
from splatwise.captures.photos import is_photo
from splatwise.core.errors import InputError

_TRANSFORMS = ("transforms.json", "transforms_train.json")
_EXPECTED = "a COLMAP folder, a transforms.json, a zip, a folder of photos or a video"


class Kind(Enum):
    COLMAP = "COLMAP model"
    TRANSFORMS = "transforms.json"
    PHOTOS = "folder of photos"  # and any videos among them
    VIDEOS = "folder of videos"
    VIDEO = "video"

    @property
    def posed(self) -> bool:
        return self in (Kind.COLMAP, Kind.TRANSFORMS)


def identify(path: Path) -> tuple[Kind, Path]:
    """What `path` is, and the file or folder to read. A COLMAP model wins, for its points.

    A zip is unpacked, and what is returned lies among its files.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist; expected {_EXPECTED}")
    if path.is_file() and path.suffix.lower() == ".json":
        return Kind.TRANSFORMS, path
    if path.is_file() and is_video(path):
        return Kind.VIDEO, path
    if not path.is_dir() and not is_archive(path):
        raise InputError(f"{path} is not {_EXPECTED}")

    root = _unwrapped(unpacked(path)) if is_archive(path) else path
    if posed := posed_in(root):
        return posed
    for folder in (root / "images", root):
        footage = footage_in(folder) if folder.is_dir() else None
        if footage and (footage.photos or footage.videos):
            if folder != root:
                _warn_of_footage_beside(folder, path)
            return Kind.PHOTOS if footage.photos else Kind.VIDEOS, folder
    if remarks := footage_in(root).left_out():
        raise InputError(f"{path}: {remarks[0]}")
    raise InputError(f"{path} has no COLMAP model, transforms.json, photos or videos")


def posed_in(folder: Path) -> tuple[Kind, Path] | None:
    if listings_in(folder):
        return Kind.COLMAP, folder
    files = (folder / name for name in _TRANSFORMS)
    return next(((Kind.TRANSFORMS, file) for file in files if file.is_file()), None)


def _unwrapped(folder: Path) -> Path:
    """Within any folders that only wrap a capture, as the top one of most zips does."""
    entries = [entry for entry in folder.iterdir() if entry.name[0] != "."]
    content = [e for e in entries if e.is_dir() or is_photo(e) or is_video(e)]
    if len(content) == 1 and content[0].is_dir() and not posed_in(folder):
        return _unwrapped(content[0])
    return folder


def _warn_of_footage_beside(images: Path, given: Path) -> None:
    """Such videos are as a rule what the photos were cut from, so they would add nothing."""
    footage = footage_in(images.parent)
    beside = [photo for photo in footage.photos if photo.parent == images.parent]
    beside += [video for video in footage.videos if not video.is_relative_to(images)]
    if beside:
        warnings.warn(
            f"{given}: only its images folder is read; to use {len(beside)} more files "
            f"({examples([file.name for file in beside])}), move them into it",
            stacklevel=1,
        )
