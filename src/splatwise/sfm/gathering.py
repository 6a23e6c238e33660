"""Filling a capture's `images` folder from photos and videos."""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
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
from splatwise.sfm.pacing import quotas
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
    recorded: Collection[str] | None = None,
) -> list[list[str]]:
    """Save the photos, their masks and the chosen frames. Returns the names, grouped by lens.

    Given the names that were `recorded` with saved poses, the frames are those among them.
    """
    if not footage.videos or len(footage.photos) > MOST_PHOTOS:
        _check_count(source, len(footage.photos), "photos")
    images.mkdir()
    groups = _save_frames(source, footage, images, longest, frames, recorded, progress)
    groups.insert(0, _save_photos(source, footage.photos, masks, images, longest, progress))
    what = [("readable photos", footage.photos), ("distinct frames", footage.videos)]
    _check_count(source, sum(map(len, groups)), " and ".join(name for name, any_ in what if any_))

    cameras = defaultdict(list)
    for origin, names in enumerate(groups):  # each video may be at a zoom of its own
        for name in names:
            cameras[origin, camera_of(images / name)].append(name)
    return list(cameras.values())


def frame_name(source: Path, video: Path, number: int) -> str:
    """The frames of a folder's videos go into a folder each."""
    return f"{_frames_folder(source, video)}frame_{number:06}.jpg"


def frames_among(names: Iterable[str], source: Path, video: Path) -> list[int]:
    """The numbers, in order, of the frames of this video that are named."""
    pattern = re.compile(re.escape(_frames_folder(source, video)) + r"frame_([0-9]{6,9})\.jpg")
    return sorted({int(found[1]) for found in map(pattern.fullmatch, names) if found})


def _frames_folder(source: Path, video: Path) -> str:
    return "" if video == source else f"{name_in(source, video)}/"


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
    recorded: Collection[str] | None,
    progress: Progress,
) -> list[list[str]]:
    """The names of each video's frames."""
    if not footage.videos:
        return []
    extras.require("video", "reading a video")
    from splatwise.sfm.video import Video

    alone = len(footage.videos) == 1 and not footage.photos
    videos, groups = [], []
    for path in footage.videos:
        with _skipping_if_unreadable(essential=alone):
            videos.append(Video(path))
    shares = quotas(videos, frames, MOST_PHOTOS - len(footage.photos)) if videos else []
    with progress("Choosing frames", sum(video.length for video in videos)) as advance:
        for video, quota in zip(videos, shares, strict=True):
            if recorded is None:
                stills = video.stills(quota, longest, advance)
            else:
                numbers = frames_among(recorded, source, video.path)
                stills = video.stills_in([range(x, x + 1) for x in numbers], longest, advance)
            names: list[str] = []
            groups.append(names)
            with _skipping_if_unreadable(essential=alone):
                for number, pixels in stills:
                    names.append(frame_name(source, video.path, number))
                    save_still(images / names[-1], pixels)
    for path in footage.videos if recorded else ():
        names = [frame_name(source, path, x) for x in frames_among(recorded or (), source, path)]
        if lost := [name for name in names if not (images / name).exists()]:
            raise InputError(f"{path} no longer gives frames that were posed: {examples(lost)}")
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
