"""Making an output folder a COLMAP capture of bare photos or a video, or finding that it is one."""

import json
import shutil
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from splatwise.captures.colmap import read_model
from splatwise.captures.fingerprints import fingerprint
from splatwise.captures.folders import examples
from splatwise.captures.kinds import Kind, files_under, unreadable_among
from splatwise.captures.photos import MAX_SIZE, is_photo
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write
from splatwise.core.ranges import check_range
from splatwise.core.unpacking import DAMAGE, cause_of
from splatwise.sfm.child import Progress, solve_in_child
from splatwise.sfm.stills import camera_of, copy_still, save_still, still_names

RECORD, SOLVER_LOG = "source.json", "colmap.log"
FEWEST_PHOTOS, MOST_PHOTOS = 3, 10_000
_IMAGES, _SPARSE, _WORK = "images", "sparse", ".splatwise-posing"
_ADVICE = (
    "Walk round the subject rather than turning on the spot, with each photo sharing two thirds "
    "of its view with the last. Keep the photos sharp, the zoom fixed and the scene still, and "
    "include textured things near blank, shiny or clear ones. For a fisheye, pass --lens fisheye."
)


@dataclass(frozen=True, kw_only=True)
class SfmOptions:
    """An option that is None keeps its value from the saved poses, or else takes its default."""

    lens: str | None = None
    frames: int | None = None
    max_size: int | None = None

    def __post_init__(self) -> None:
        check_range("frames", self.frames, FEWEST_PHOTOS, MOST_PHOTOS)
        check_range("max_size", self.max_size, 1, 2**31 - 1)


@dataclass(frozen=True)
class SfmResult:
    registered: int
    photos: int
    reused: bool


def reconstruct_into(
    folder: Path,
    kind: Kind,
    source: Path,
    options: SfmOptions,
    progress: Progress,
    *,
    overwrite: bool,
) -> SfmResult:
    """Give `folder` the `images` and `sparse` of `source`, unless it has them from before."""
    _check_apart(folder, source)
    if options.frames is not None and kind is not Kind.VIDEO:
        raise InputError(f"frames has no effect without a video, and {source} is not one")
    files = [source] if kind is Kind.VIDEO else _photos_in(source)
    names = [] if kind is Kind.VIDEO else still_names(source, files)
    saved = _saved_record(folder)
    record: dict[str, Any] = {
        "input": fingerprint(files, names),
        "lens": options.lens or "perspective",
        "frames": options.frames,
        "size": max(options.max_size or 0, MAX_SIZE),
    }
    given = ["input", *(name for name in ("lens", "frames") if getattr(options, name))]
    changed = [name for name in given if saved.get(name) != record[name]]
    if saved and changed and not overwrite:
        raise InputError(
            f"the poses in {folder} are not those of {source} as it is now ({changed[0]} differs): "
            "choose another folder, or pass --overwrite"
        )
    if not changed:
        record = saved | {"size": max(saved["size"], record["size"])}
    else:
        extras.require("poses", "solving poses")

    if changed or record != saved:  # if only larger photos are wanted, the poses still hold
        with _work_folder(folder) as work:
            if kind is Kind.VIDEO:
                names = _save_frames(source, work / _IMAGES, record, progress)
            else:
                names = _save_photos(source, files, names, work / _IMAGES, record, progress)
            if changed:
                _solve(work, names, record["lens"], folder / SOLVER_LOG, progress)
            _install(work, folder, record | {"photos": names})
    return _checked_result(folder, reused=not changed)


def _check_apart(folder: Path, source: Path) -> None:
    output, given = folder.resolve(), source.resolve()
    if output.is_relative_to(given) or any(
        given.is_relative_to(output / name) for name in (_IMAGES, _SPARSE, _WORK)
    ):
        raise InputError(f"{folder} would put results among the input: choose another folder")


def _photos_in(source: Path) -> list[Path]:
    files = files_under(source)
    if complaint := unreadable_among(files):
        warnings.warn(f"{source}: {complaint}", stacklevel=3)
    photos = list(filter(is_photo, files))
    _check_count(source, len(photos), "photos")
    return photos


def _check_count(source: Path, count: int, what: str) -> None:
    if not FEWEST_PHOTOS <= count <= MOST_PHOTOS:
        raise InputError(
            f"{source} has {count:,} {what}; solving poses takes from {FEWEST_PHOTOS} to "
            f"{MOST_PHOTOS:,}, and a good model 30 or more"
        )


def _saved_record(folder: Path) -> dict[str, Any]:
    """Empty if there are no whole poses. Only a folder with a record has `images` to replace."""
    present = [name for name in (_IMAGES, _SPARSE) if (folder / name).exists()]
    if not (folder / RECORD).exists():
        if present:
            raise InputError(f"{folder} has its own {present[0]}: choose another output folder")
        return {}
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if record["format"] != "splatwise poses":
            raise ValueError("it is another program's")
        whole = record["photos"] and all((folder / _IMAGES / n).is_file() for n in record["photos"])
        counts = (record["size"], record["frames"] or 1) if whole else ()
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError("its size or its frames is not a number above 0")
    except DAMAGE as error:
        raise InputError(
            f"{folder / RECORD} is not a record of solved poses: {cause_of(error)}"
        ) from error
    return record if whole and (folder / _SPARSE).is_dir() else {}


@contextmanager
def _work_folder(folder: Path) -> Iterator[Path]:
    work = folder / _WORK
    shutil.rmtree(work, ignore_errors=True)  # left by a run that was killed
    (work / _IMAGES).mkdir(parents=True)
    try:
        yield work
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _save_photos(
    source: Path,
    files: Sequence[Path],
    names: Sequence[str],
    image_folder: Path,
    record: dict[str, Any],
    progress: Progress,
) -> list[str]:
    """The names of those that could be read."""

    def copy(photo: Path, name: str) -> InputError | None:
        try:
            copy_still(photo, image_folder / name, record["size"])
        except InputError as error:
            return error
        return None

    kept = []
    with _threads() as pool, progress("Reading photos", len(files)) as advance:
        for name, error in zip(names, pool.map(copy, files, names), strict=True):
            advance("")
            if error:
                warnings.warn(f"{error}; going on without it", stacklevel=3)
            else:
                kept.append(name)
    _check_count(source, len(kept), "readable photos")
    return kept


def _save_frames(
    source: Path, image_folder: Path, record: dict[str, Any], progress: Progress
) -> list[str]:
    extras.require("video", "reading a video")
    from splatwise.sfm.video import Video

    video, names = Video(source, record["frames"]), []
    with progress("Choosing frames", video.intervals) as advance:
        for number, pixels in video.stills(record["size"]):
            if pixels is not None:
                names.append(f"frame_{number:06}.jpg")
                save_still(image_folder / names[-1], pixels)
            advance("")
    _check_count(source, len(names), "distinct frames")
    return names


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(min(torch.get_num_threads(), 8))  # each holds a decoded photo
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _solve(work: Path, names: Sequence[str], lens: str, log: Path, progress: Progress) -> None:
    cameras = defaultdict(list)
    for name in names:
        cameras[camera_of(work / _IMAGES / name)].append(name)
    job = {"cameras": list(cameras.values()), "lens": lens, "threads": torch.get_num_threads()}
    solve_in_child(work, job, log, progress)
    if not (work / _SPARSE).exists():
        raise InputError(f"none of the {len(names)} photos could be posed. {_ADVICE}")


def _install(work: Path, folder: Path, record: dict[str, Any]) -> None:
    """Stopped at any point, this leaves whole poses or a record that says there are none."""
    _write_record(folder, {"photos": []})
    for name in (_SPARSE, _IMAGES):
        if (work / name).exists() and (folder / name).exists():
            (folder / name).rename(work / f"old {name}")
    for name in (_IMAGES, _SPARSE):
        if (work / name).exists():
            (work / name).rename(folder / name)
    _write_record(folder, record)


def _write_record(folder: Path, record: dict[str, Any]) -> None:
    with atomic_write(folder / RECORD) as file:
        file.write(json.dumps({"format": "splatwise poses"} | record, indent=2).encode() + b"\n")


def _checked_result(folder: Path, *, reused: bool) -> SfmResult:
    names = _saved_record(folder)["photos"]
    left_out = sorted(set(names) - {image.name for image in read_model(folder).images})
    result = SfmResult(len(names) - len(left_out), len(names), reused)
    if result.registered < result.photos / 2:
        raise InputError(
            f"only {result.registered} of the {result.photos} photos could be posed. {_ADVICE} "
            f"To train on those few anyway, give {folder} as the capture."
        )
    if left_out:
        warnings.warn(
            f"{len(left_out)} photos could not be posed: {examples(left_out)}", stacklevel=3
        )
    return result
