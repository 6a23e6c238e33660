"""Making an output folder a COLMAP capture of photos and videos, or finding that it is one."""

import hashlib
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
from splatwise.core.output import POSES_PICTURE, POSES_REPORT, staged, write_json
from splatwise.core.ranges import check_range
from splatwise.core.unpacking import FormatError, cause_of
from splatwise.sfm.child import Progress, solve_in_child
from splatwise.sfm.gaps import Gaps
from splatwise.sfm.gathering import FEWEST_PHOTOS, MOST_PHOTOS, gather, masks_of, usable_footage
from splatwise.sfm.report import Report, coordinates, losses, narrowed, read_report, warn_of
from splatwise.sfm.report_picture import draw_report
from splatwise.sfm.spherical import check_stills, lens_of, longest_side
from splatwise.sfm.stills import name_in, still_names
from splatwise.sfm.survey import survey_of

RECORD, SOLVER_LOG = "source.json", "colmap.log"
_IMAGES, _SPARSE = "images", "sparse"
# All that is written.
POSE_FILES = (RECORD, SOLVER_LOG, POSES_REPORT, POSES_PICTURE, f"{_IMAGES}/", f"{_SPARSE}/")
_MUCH = 0.1  # of the photos, to be without poses
_FORMAT = "splatwise poses"
_REVISION = 2  # of which files count as footage; a record without one is of the first
_ADVICE = (
    "Walk round the subject rather than turning on the spot, with each photo sharing two thirds "
    "of its view with the last. Keep the photos sharp, the zoom fixed and the scene still, and "
    "include textured things near blank, shiny or clear ones. For a fisheye or a 360 camera, "
    "pass --lens fisheye or --lens equirectangular."
)


@dataclass(frozen=True, kw_only=True)
class SfmOptions:
    """An option that is None keeps its value from the saved poses, or else takes its default."""

    lens: str | None = None
    frames: int | None = None
    max_size: int | None = None
    gcp: Path | None = None
    crs: str | None = None

    def __post_init__(self) -> None:
        check_range("frames", self.frames, FEWEST_PHOTOS, MOST_PHOTOS)
        check_range("max_size", self.max_size, 1, 2**31 - 1)

    def recorded(self) -> dict[str, Any]:
        """Those that are given and that change the poses, as their record has them."""
        gcp = None
        if self.gcp:
            with self.gcp.open("rb") as file:
                gcp = hashlib.file_digest(file, "sha256").hexdigest()
        values = {"lens": self.lens, "frames": self.frames, "gcp": gcp, "crs": self.crs}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class SfmResult:
    registered: int
    photos: int
    reused: bool
    coordinates: str | None = None  # in words, unless they are arbitrary

    @property
    def lost_much(self) -> bool:
        return self.photos - self.registered > _MUCH * self.photos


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
        "frames": None,
        "size": max(options.max_size or 0, MAX_SIZE),
        **(given := options.recorded()),
    }
    changed = [name for name in ("input", *given) if saved.get(name) != record[name]]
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
        record["lens"] = options.lens or lens_of(footage)
        survey = survey_of(source, footage.photos, options.gcp, options.crs)

    if changed or record != saved:  # for larger photos or other masks, the poses still hold
        with staged(folder, POSE_FILES if changed else [f"{_IMAGES}/"]) as draft:
            longest = longest_side(record["lens"], record["size"])
            cameras = gather(
                source,
                footage,
                masks,
                draft / _IMAGES,
                longest=longest,
                frames=record["frames"],
                progress=progress,
                recorded=None if changed else saved["photos"],
            )
            record["photos"] = sorted(name for names in cameras for name in names)
            if changed:
                check_stills(record["lens"], draft / _IMAGES, cameras)
                gaps = Gaps(
                    source, footage.videos, draft / _IMAGES, record["photos"], longest, progress
                )
                job = {"cameras": cameras, "lens": record["lens"], "survey": survey}
                record["photos"] = _solve(draft, job, record["photos"], gaps, progress)
            write_json(draft / RECORD, record)
            if changed and (saved or overwrite):  # a failure is not to replace anything
                remedy = "To keep those few anyway, solve into a new folder, without --overwrite."
                _unposed(draft, record["photos"], remedy)

    names = record["photos"]
    left_out = _unposed(
        folder, names, f"To train on those few anyway, give {folder} as the capture."
    )
    warn_of(report := read_report(folder), left_out)
    return SfmResult(len(names) - len(left_out), len(names), not changed, coordinates(report))


def check_unsolved_options(capture: Path, options: SfmOptions) -> None:
    """Refuse them for a posed capture, but for a run's own settings on the capture it solved."""
    given = options.recorded()
    saved = _saved_record(capture) if given and (capture / RECORD).exists() else {}
    for name, value in given.items():
        if not saved or (name in ("gcp", "crs") and saved.get(name) != value):
            raise InputError(f"{name} has no effect, as {capture} has its poses already")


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


def _solve(
    draft: Path, job: dict[str, Any], names: Sequence[str], gaps: Gaps, progress: Progress
) -> list[str]:
    """Returns the names, with those of any frames that were added and posed."""
    job = job | {"threads": torch.get_num_threads(), "kernels": cpu.module_name()}
    solve_in_child(draft, job, draft / SOLVER_LOG, progress, gaps.fill)
    report = read_report(draft)
    if not (draft / _SPARSE).exists():
        raise _failure(f"none of the {len(names)} photos", _ADVICE, report, names)
    model = read_model(draft)
    names = sorted([*names, *gaps.keep({image.name for image in model.images})])
    if report:
        write_json(draft / POSES_REPORT, report := narrowed(report, names))
        draw_report(draft / POSES_PICTURE, report, model.points)
    return names


def _unposed(folder: Path, names: Sequence[str], remedy: str) -> list[str]:
    """The photos that the folder's model lacks. More than half is an error."""
    left_out = sorted({*names} - {x.name for x in read_model(folder).images}, key=natural_key)
    if len(left_out) > len(names) / 2:
        which = f"only {len(names) - len(left_out)} of the {len(names)} photos"
        raise _failure(which, f"{_ADVICE} {remedy}", read_report(folder), left_out)
    return left_out


def _failure(which: str, advice: str, report: Report, left_out: Sequence[str]) -> InputError:
    return InputError("\n".join([f"{which} could be posed. {advice}", *losses(report, left_out)]))
