"""Sorting a folder that has no poses into its photos, its videos and what is neither."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from splatwise.captures.folders import examples
from splatwise.captures.mask_names import is_mask_folder, without_masks
from splatwise.captures.photos import is_heic, is_photo

_VIDEOS = {".3gp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
_VIDEOS |= {".mxf", ".ts", ".webm", ".wmv"}
_LIVE_CLIPS = {".mov", ".mp4"}
_RAW = {".arw", ".cr2", ".cr3", ".dng", ".exr", ".nef", ".orf", ".raf", ".rw2"}
_NOT_PHOTOS = {"depth", "depths", "mask", "masks", "__MACOSX", "@eaDir"}  # of subfolders


@dataclass(frozen=True)
class Footage:
    photos: Sequence[Path] = ()
    videos: Sequence[Path] = ()
    masks: Sequence[Path] = ()  # that lie among the photos
    raw: Sequence[Path] = ()  # with no twin that can be read
    live_clips: Sequence[Path] = ()  # the moments that a phone films around a photo

    def left_out(self) -> list[str]:
        """What to tell the user of the files that might be taken for footage, but are not used."""
        remarks = (
            (self.raw, "raw photos cannot be read ({}); export them as JPEG"),
            (self.live_clips, "videos are taken for Live Photos ({}); rename one to use it"),
        )
        return [
            f"{len(files)} " + remark.format(examples([file.name for file in files]))
            for files, remark in remarks
            if files
        ]


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS


def footage_in(source: Path) -> Footage:
    """Of a folder, or of one video. Where a photo is there as HEIC or raw too, that is not used."""
    if not source.is_dir():
        return Footage(videos=[source])
    files = files_under(source)
    plain = {_stem(file) for file in files if is_photo(file) and not is_heic(file)}
    pictures = [f for f in files if is_photo(f) and not (is_heic(f) and _stem(f) in plain)]
    names = set(map(_stem, pictures))
    photos = [
        picture
        for picture in without_masks(pictures)
        if not any(map(is_mask_folder, picture.relative_to(source).parent.parts))
    ]
    clips = {f for f in files if f.suffix.lower() in _LIVE_CLIPS and _stem(f) in names}
    return Footage(
        photos=photos,
        videos=[file for file in files if is_video(file) and file not in clips],
        masks=sorted({*pictures} - {*photos}),
        raw=[file for file in files if file.suffix.lower() in _RAW and _stem(file) not in names],
        live_clips=sorted(clips),
    )


def files_under(folder: Path) -> list[Path]:
    """The files that may be footage, sorted: none that is hidden, or in `masks` or `depth`."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_PHOTOS]
        files += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(files)


def _stem(path: Path) -> Path:
    return path.with_suffix("")
