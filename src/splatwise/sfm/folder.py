"""Making an output folder a COLMAP capture of photos and videos, or finding that it is one."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from splatwise.backends import cpu
from splatwise.captures.colmap import read_model
from splatwise.captures.fingerprints import fingerprint
from splatwise.captures.folders import examples
from splatwise.captures.footage import Footage, files_under
from splatwise.captures.kinds import Kind
from splatwise.captures.photos import MAX_SIZE, is_heic, is_photo
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.json_tree import JsonTree
from splatwise.core.names import natural_key
from splatwise.core.output import staged, write_json
from splatwise.core.ranges import check_range
from splatwise.core.unpacking import FormatError, cause_of
from splatwise.sfm.child import Progress, solve_in_child
from splatwise.sfm.gathering import FEWEST_PHOTOS, MOST_PHOTOS, gather, masks_of, usable_footage
from splatwise.sfm.stills import name_in, still_names

RECORD, SOLVER_LOG = "source.json", "colmap.log"
_IMAGES, _SPARSE = "images", "sparse"
POSE_FILES = (RECORD, SOLVER_LOG, f"{_IMAGES}/", f"{_SPARSE}/")  # all that is written
_FORMAT = "splatwise poses"
_REVISION = 2  # of which files count as footage; a record without one is of the first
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
    """Give `folder` the `images` and `sparse` of `source`, unless it has them from before.

    The caller holds the folder's lock. If this fails, any earlier poses there are untouched.
    """
    check_folder(folder, source)
    saved, footage = _saved_record(folder), usable_footage(source)
    if saved and "revision" not in saved and kind is Kind.PHOTOS and not overwrite:
        footage, masks = _as_first_solved(source, footage, saved), {}
    else:
        masks = masks_of(source, footage)
    if options.frames is not None and not footage.videos:
        raise InputError(f"frames has no effect without a video, and {source} has none")
    record: dict[str, Any] = {
        "format": _FORMAT,
        "revision": _REVISION,
        "input": _fingerprint(source, footage),
        "masks": _masks_fingerprint(source, masks),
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
        renewed = ["revision", "masks"] if record["masks"] != saved.get("masks") else []
        size = max(saved["size"], record["size"])
        record = saved | {name: record[name] for name in renewed} | {"size": size}
    else:
        extras.require("poses", "solving poses")

    if changed or record != saved:  # for larger photos or other masks, the poses still hold
        with staged(folder, POSE_FILES if changed else [f"{_IMAGES}/"]) as draft:
            cameras = gather(
                source,
                footage,
                masks,
                draft / _IMAGES,
                longest=record["size"],
                frames=record["frames"],
                progress=progress,
            )
            record["photos"] = sorted(name for names in cameras for name in names)
            write_json(draft / RECORD, record)
            if changed:
                _solve(draft, cameras, record["lens"], progress)
            if changed and (saved or overwrite):  # a failure is not to replace anything
                remedy = "To keep those few anyway, solve into a new folder, without --overwrite."
                _unposed(draft, record["photos"], remedy)

    names = record["photos"]
    left_out = _unposed(
        folder, names, f"To train on those few anyway, give {folder} as the capture."
    )
    if left_out:
        warnings.warn(
            f"{len(left_out)} photos could not be posed: {examples(left_out)}", stacklevel=2
        )
    return SfmResult(len(names) - len(left_out), len(names), reused=not changed)


def check_folder(folder: Path, source: Path) -> None:
    """Refuse an output folder whose poses would harm the input, or replace what is not ours."""
    output, given = folder.resolve(), source.resolve()
    if output.is_relative_to(given) or any(
        given.is_relative_to(output / name) for name in (_IMAGES, _SPARSE)
    ):
        raise InputError(f"{folder} would put results among the input: choose another folder")
    _saved_record(folder)


def _fingerprint(source: Path, footage: Footage) -> str:
    names = still_names(source, footage.photos)
    names += [name_in(source, video) for video in footage.videos if video != source]
    return fingerprint([*footage.photos, *footage.videos], names)


def _masks_fingerprint(source: Path, masks: Mapping[Path, Path]) -> str | None:
    names = [name_in(source, photo) for photo in masks]
    return fingerprint(list(masks.values()), names) if masks else None


def _as_first_solved(source: Path, footage: Footage, saved: dict[str, Any]) -> Footage:
    """The first revision read no HEIC or video in a folder, and took masks there for photos."""
    then = Footage([file for file in files_under(source) if is_photo(file) and not is_heic(file)])
    if _fingerprint(source, then) != saved.get("input"):
        return footage
    if unused := sorted({*footage.photos, *footage.videos} - {*then.photos}):
        warnings.warn(
            f"the saved poses were solved without {len(unused)} files of {source} "
            f"({examples([file.name for file in unused])}); --overwrite solves anew with them",
            stacklevel=3,
        )
    return then


def _saved_record(folder: Path) -> dict[str, Any]:
    """Empty if there are no whole poses. Only a folder with a record has `images` to replace."""
    present = [name for name in (_IMAGES, _SPARSE) if (folder / name).exists()]
    if not (folder / RECORD).exists():
        if present:
            raise InputError(f"{folder} has its own {present[0]}: choose another output folder")
        return {}
    try:
        record = JsonTree.parse((folder / RECORD).read_bytes())
        if record["format"].value != _FORMAT:
            raise FormatError("it is another program's")
        photos = [folder / _IMAGES / name.text() for name in record["photos"]]
        # `os.path`, since a name too long for the system is no file either.
        whole = photos and all(map(os.path.isfile, photos))
        counts = (record["size"].value, record["frames"].value or 1) if whole else ()
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise FormatError("its size or its frames is not a number above 0")
    except (FormatError, OSError) as error:
        raise InputError(
            f"{folder / RECORD} is not a record of solved poses: {cause_of(error)}"
        ) from error
    return record.table() if whole and (folder / _SPARSE).is_dir() else {}


def _solve(draft: Path, cameras: Sequence[Sequence[str]], lens: str, progress: Progress) -> None:
    job = {"cameras": cameras, "lens": lens, "threads": torch.get_num_threads()}
    job |= {"positions": {}, "kernels": cpu.module_name()}
    solve_in_child(draft, job, draft / SOLVER_LOG, progress, lambda posed: {})
    if not (draft / _SPARSE).exists():
        raise InputError(f"none of the {sum(map(len, cameras))} photos could be posed. {_ADVICE}")


def _unposed(folder: Path, names: Sequence[str], remedy: str) -> list[str]:
    """The photos that the folder's model lacks. More than half is an error."""
    left_out = set(names) - {image.name for image in read_model(folder).images}
    if len(left_out) > len(names) / 2:
        posed = len(names) - len(left_out)
        raise InputError(
            f"only {posed} of the {len(names)} photos could be posed. {_ADVICE} {remedy}"
        )
    return sorted(left_out, key=natural_key)
