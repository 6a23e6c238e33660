"""Opening packed files from strangers: bounded memory, no way out of a folder, one error."""

import io
import json
import math
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from splatwise.core.errors import InputError

META = "meta.json"  # the index of a SOG, and of a PNG-compressed folder

# The tightest formats unpack to about 30 times their size.
_MOST_RATIO = 256
_ALWAYS_ALLOWED = 64 << 20  # bytes
_LONGEST_CAUSE = 400  # characters; a library's message may quote any amount of the file
# How torch, the system, Pillow, zstd and threading say so without a `MemoryError`.
_NO_MEMORY = re.compile(
    "(can't|cannot) allocate memory|out of memory|not enough memory|bad_alloc|start new thread",
    re.IGNORECASE,
)


class FormatError(ValueError):
    """What is wrong inside a file, said as "it is ..." or "its ...". `reading` adds the name."""


# What can only come from a file, or from the disk that it is on.
_BLAMED = FormatError, InputError, OSError, BadZipFile, EOFError, zlib.error


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the file in what a reader refuses, and in a lack of memory. A bug passes untouched."""
    try:
        with np.errstate(all="ignore"):  # rows that are not finite are counted afterwards
            yield
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError(
                f"{os.fspath(path)}: there is not enough memory to read it"
            ) from error
        if not isinstance(error, _BLAMED):
            raise
        cause = cause_of(error)
        if isinstance(error, OSError) and error.filename and Path(error.filename) == Path(path):
            cause = str(error.strerror)
        raise InputError(f"{os.fspath(path)}: {cause:.{_LONGEST_CAUSE}}") from error


@contextmanager
def decoding(cause: str | None = None) -> Iterator[None]:
    """Blame the file for whatever a library's decoder raises, short of a lack of memory.

    Pillow, zipfile and NumPy answer damage with errors of almost any kind, so the block should
    hold the call to them and nothing of ours.
    """
    try:
        yield
    except Exception as error:
        unopened = isinstance(error, OSError) and error.filename
        if unopened or isinstance(error, FormatError | InputError):
            raise
        if is_out_of_memory(error):
            raise MemoryError("there is not enough memory to read a file") from error
        raise FormatError(cause or cause_of(error)) from error


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, ValueError):  # which may quote the file
        return False
    text = error.strerror if isinstance(error, OSError) and error.filename else str(error)
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(text or ""))


def cause_of(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, UnidentifiedImageError):
        return "an image is damaged, or is of the wrong kind"
    if isinstance(error, OSError) and error.filename:
        return f"{Path(error.filename).name}: {error.strerror}"
    if isinstance(error, ValueError):
        return str(error)
    return f"it is damaged or truncated ({str(error) or type(error).__name__})"


def check_size(unpacked: int, stored: int) -> None:
    """Refuse to make `unpacked` bytes out of `stored` bytes, if no real file would ask for it."""
    if unpacked > _ALWAYS_ALLOWED + _MOST_RATIO * stored:
        raise FormatError(
            f"its {stored:,} bytes would unpack to {unpacked:,}; the limit is "
            f"{_MOST_RATIO} times its size, plus {_ALWAYS_ALLOWED >> 20} MiB"
        )


def check_name(name: str) -> None:
    path = PureWindowsPath(name)  # which knows both kinds of slash
    if path.anchor or ".." in path.parts or not path.parts:
        raise InputError(f"the name {name!r} would lead outside the folder")
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", name):  # which the system refuses
        raise InputError(f"{name!r} cannot be a file's name")


def parse_json(data: bytes) -> Any:
    """Whole numbers come as ints however they are spelt, since JSON has one kind of number."""

    def number(text: str) -> float:
        value = float(text)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    try:
        return json.loads(data, parse_float=number)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its JSON is missing or damaged ({error})") from error


def in_memory(path: Path) -> io.BytesIO:
    """For Pillow, which would ask a real file for as many bytes as a damaged length says."""
    return io.BytesIO(path.read_bytes())


def read_beside(path: Path, name: str) -> bytes:
    """A file that the one at `path` refers to."""
    check_name(name)
    if not (neighbour := path.parent / name).is_file():
        raise FormatError(f"{name!r}, which it needs, is not beside it")
    return neighbour.read_bytes()


@contextmanager
def open_archive(path: Path) -> Iterator[ZipFile]:
    """A ZIP file whose members declare sizes within the limit. Read no more than those."""
    with decoding():
        archive = ZipFile(path)
    with archive:
        members = archive.infolist()
        check_size(sum(member.file_size for member in members), path.stat().st_size)
        # The other methods cannot be stopped at a given size.
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            raise FormatError("it is packed with a method other than deflate")
        yield archive


def read_member(archive: ZipFile, member: ZipInfo) -> bytes:
    with decoding(), archive.open(member) as file:
        return file.read(member.file_size)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays of an NPZ file. Nothing is unpickled."""
    arrays = {}
    with open_archive(path) as archive:
        for member in archive.infolist():
            with decoding(), archive.open(member) as file:
                arrays[member.filename.removesuffix(".npy")] = _read_array(file, member.file_size)
    return arrays


def _read_array(file: IO[bytes], size: int) -> NDArray[Any]:
    first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    if math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise FormatError(f"it is truncated: too short for an array of shape {list(shape)}")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
