"""Filling a capture's `images` folder from photos and videos."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from splatwise.captures.folders import examples
from splatwise.captures.footage import Footage, footage_in
from splatwise.captures.masks import copy_mask, masks_beside
from splatwise.captures.photos import is_heic
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.sfm.child import Progress
from splatwise.sfm.stills import camera_of, copy_still, name_in, save_still, still_names

FEWEST_PHOTOS, MOST_PHOTOS = 3, 10_000


def usable_footage(source: Path) -> Footage:
    """What can be read with the extras that are installed. The rest is named in warnings."""
    footage = footage_in(source)
    remarks, lacking = footage.left_out(), []
    heic = list(filter(is_heic, footage.photos))
    if heic and (remedy := extras.missing("heic", "reading HEIC")):
        lacking.append(f"{remedy} ({_counted(heic)})")
        footage = replace(footage, photos=[p for p in footage.photos if not is_heic(p)])
    enough = len(footage.photos) >= FEWEST_PHOTOS
    if footage.videos and enough and (remedy := extras.missing("video", "reading a video")):
        lacking.append(f"{remedy} ({_counted(footage.videos)})")
        footage = replace(footage, videos=[])
    if lacking and not enough and not footage.videos:
        raise InputError(f"{source}: {lacking[0]}")
    for remark in remarks + lacking:
        warnings.warn(f"{source}: {remark}", stacklevel=2)
    return footage


def masks_of(source: Path, footage: Footage) -> dict[Path, Path]:
    """By photo, those in the usual places."""
    photos = {name_in(source, photo): photo for photo in footage.photos}
    try:
        found = masks_beside(photos, source)
    except InputError as error:
        warnings.warn(f"{error}; going on without masks, unless --masks gives them", stacklevel=2)
        return {}
    if not found and footage.masks:
        names = examples([mask.name for mask in footage.masks])
        warnings.warn(f"{source}: taken for masks, but of no photo: {names}", stacklevel=2)
    return {photos[name]: mask for name, mask in found.items()}


def gather(
    source: Path,
    footage: Footage,
    masks: Mapping[Path, Path],
    images: Path,
    *,
    longest: int,
    frames: int | None,
    progress: Progress,
) -> list[list[str]]:
    """Save the photos, their masks and the chosen frames. Returns the names, grouped by lens."""
    if not footage.videos or len(footage.photos) > MOST_PHOTOS:
        _check_count(source, len(footage.photos), "photos")
    images.mkdir()
    groups = _save_frames(source, footage, images, longest, frames, progress)
    groups.insert(0, _save_photos(source, footage.photos, masks, images, longest, progress))
    what = [("readable photos", footage.photos), ("distinct frames", footage.videos)]
    _check_count(source, sum(map(len, groups)), " and ".join(name for name, any_ in what if any_))

    cameras = defaultdict(list)
    for origin, names in enumerate(groups):  # each video may be at a zoom of its own
        for name in names:
            cameras[origin, camera_of(images / name)].append(name)
    return list(cameras.values())


def _save_photos(
    source: Path,
    photos: Sequence[Path],
    masks: Mapping[Path, Path],
    images: Path,
    longest: int,
    progress: Progress,
) -> list[str]:
    """The names of those that could be read."""
    if not photos:
        return []
    names, kept = still_names(source, photos), []
    with _threads() as pool, progress("Reading photos", len(photos)) as advance:
        copies = [
            pool.submit(copy_still, photo, images / name, longest)
            for photo, name in zip(photos, names, strict=True)
        ]
        for photo, name, copy in zip(photos, names, copies, strict=True):
            with _skipping_if_unreadable():
                copy.result()
                kept.append(name)
                if photo in masks:
                    copy_mask(masks[photo], photo, images / name)
            advance("")
    return kept


def _save_frames(
    source: Path,
    footage: Footage,
    images: Path,
    longest: int,
    frames: int | None,
    progress: Progress,
) -> list[list[str]]:
    """The names of each video's frames. Those of a folder's videos go into a folder each."""
    if not footage.videos:
        return []
    extras.require("video", "reading a video")
    from splatwise.sfm.video import Video, share_frames

    alone = len(footage.videos) == 1 and not footage.photos
    videos, groups = [], []
    for path in footage.videos:
        with _skipping_if_unreadable(essential=alone):
            videos.append(Video(path))
    shares = share_frames(videos, frames) if videos else []
    with progress("Choosing frames", sum(shares)) as advance:
        for video, intervals in zip(videos, shares, strict=True):
            prefix = "" if video.path == source else f"{name_in(source, video.path)}/"
            names: list[str] = []
            groups.append(names)
            with _skipping_if_unreadable(essential=alone):
                for number, pixels in video.stills(intervals, longest):
                    if pixels is not None:
                        names.append(f"{prefix}frame_{number:06}.jpg")
                        save_still(images / names[-1], pixels)
                    advance("")
    return groups


@contextmanager
def _skipping_if_unreadable(*, essential: bool = False) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if essential:
            raise
        warnings.warn(f"{error}; going on without it", stacklevel=3)


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(min(torch.get_num_threads(), 8))  # each holds a decoded photo
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _check_count(source: Path, count: int, what: str) -> None:
    if not FEWEST_PHOTOS <= count <= MOST_PHOTOS:
        raise InputError(
            f"{source} has {count:,} {what}; solving poses takes from {FEWEST_PHOTOS} to "
            f"{MOST_PHOTOS:,}, and a good model 30 or more"
        )


def _counted(files: Sequence[Path]) -> str:
    return f"{len(files)} files are left out without it: {examples([f.name for f in files])}"
