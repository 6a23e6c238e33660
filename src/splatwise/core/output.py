"""Outputs: one command writes there at a time, and earlier results go only once new ones are whole.

A `patterns` argument lists globs, relative to the folder. One that ends in a slash is for folders.
"""

import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write, sweep
from splatwise.core.locks import Busy, lock_file
from splatwise.core.signals import HeldSignals

MODEL, METRICS = "splats.ply", "metrics.json"
POSES_REPORT, POSES_PICTURE = "poses_report.json", "poses_report.png"
GEOREFERENCE = "georeference.json"  # beside a solved COLMAP model
PICTURES = "eval"  # a folder: each held-out photo beside its render
PICTURE_FILES = f"{PICTURES}/[0-9][0-9][0-9]*_*.png"

# Hidden folders within an output folder, so that results move by renaming.
_DRAFT = ".splatwise-draft"  # results that are being made
INCOMING = ".splatwise-incoming"  # whole results that are being moved in
_OUTGOING = ".splatwise-outgoing"  # earlier results that have made room
_SIGNS_OF_POSES = ("sparse", "colmap", "cameras.bin", "cameras.txt", "transforms*.json")


@contextmanager
def replacing(folder: Path, patterns: Sequence[str], *, overwrite: bool) -> Iterator[Path]:
    """Lock and check `folder`, and yield an empty one whose files will replace its results."""
    with locked(folder):
        check_output(folder, patterns, overwrite=overwrite)
        with staged(folder, patterns) as draft:
            yield draft


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer in `folder`, and clear up after one that was killed there."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but the output has to be a folder")
    _check_not_among_photos(folder)
    with _holding(folder / ".splatwise.lock", folder):
        shutil.rmtree(folder / _DRAFT, ignore_errors=True)
        sweep(folder)
        _settle(folder)
        yield


@contextmanager
def locked_file(path: Path) -> Iterator[None]:
    """Be the only writer of the file `path`."""
    if path.exists() and not path.is_file():  # a pipe or a device, which loses nothing
        yield
        return
    target = Path(os.path.realpath(path))
    lock = f".splatwise-{zlib.crc32(os.fsencode(target.name)):08x}.lock"
    with _holding(target.with_name(lock), path):
        yield


def check_output(
    folder: Path, patterns: Iterable[str], *, overwrite: bool, remedy: str = "--overwrite"
) -> None:
    """Refuse a folder that holds files matching `patterns`, unless they may be replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but the output has to be a folder")
    earlier = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    if earlier and not overwrite:
        raise InputError(
            f"{folder} holds an earlier run ({earlier[0].relative_to(folder)}): "
            f"choose another folder, or pass {remedy}"
        )


@contextmanager
def staged(folder: Path, patterns: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, which is swapped into the locked `folder` if the block ends well."""
    draft = folder / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        swap_in(draft, folder, patterns)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def swap_in(draft: Path, folder: Path, patterns: Iterable[str]) -> None:
    """Move all of `draft` into `folder`, in place of namesakes and of what matches `patterns`.

    One renaming decides it. A kill before that is undone by the next `locked`, and one after it
    is completed.
    """
    earlier = {x for p in patterns for x in folder.glob(p) if x.is_dir() == p.endswith("/")}
    with HeldSignals():
        try:
            for path in earlier:
                aside = folder / _OUTGOING / path.relative_to(folder)
                aside.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, aside)
            draft.rename(folder / INCOMING)
        finally:
            _settle(folder)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="surrogateescape"))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


@contextmanager
def _holding(lock: Path, output: Path) -> Iterator[None]:
    """The lock's folder is created if need be, and goes again if nothing is written there."""
    with ExitStack() as stack:
        try:
            for folder in reversed(lock.parents):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    if folder == lock.parent:  # those above it may be other runs' as well
                        stack.callback(_remove_if_empty, folder)
            stack.enter_context(lock_file(lock))
        except Busy:
            raise InputError(
                f"{output} is in use by another run: wait for that to end, or choose another output"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {output}: {error.strerror}") from error
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _settle(folder: Path) -> None:
    """Complete a swap that was decided, and undo one that was not."""
    incoming, outgoing = folder / INCOMING, folder / _OUTGOING
    if sides := [side for side in (outgoing, incoming) if side.is_dir() and not side.is_symlink()]:
        _merge(sides[-1], folder)
    for side in sides:
        shutil.rmtree(side)


def _merge(source: Path, folder: Path) -> None:
    for entry in sorted(source.iterdir()):
        target = folder / entry.name
        if not target.is_dir():
            shutil.move(entry, target)  # `folder` may be a link to another disk
        elif entry.is_dir() and not entry.is_symlink():
            _merge(entry, target)
        else:
            raise InputError(f"{target} is a folder, so its replacement waits in {source}")


def _check_not_among_photos(folder: Path) -> None:
    for path in (Path(os.path.abspath(folder)), Path(os.path.realpath(folder))):  # noqa: PTH100
        for place in (path, *path.parents):
            if re.fullmatch(r"images(_[0-9]+)?", place.name) and any(
                any(place.parent.glob(sign)) for sign in _SIGNS_OF_POSES
            ):
                raise InputError(
                    f"{folder} would put results among the photos of the capture {place.parent}: "
                    "choose another folder"
                )
