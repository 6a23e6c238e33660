"""A zip of a capture, unpacked into a temporary folder for as long as this process runs."""

import atexit
import os
import shutil
import stat
import tempfile
import warnings
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from zipfile import ZipInfo

from rich import filesize

from splatwise.core.locks import Busy, lock_file
from splatwise.core.unpacking import FormatError, check_name, decoding, open_archive, reading

_PREFIX, _LOCK, _OWNED = "splatwise-zip-", "lock", "unpacked"
_ENCRYPTED, _UTF8 = 0x1, 0x800  # flags of a member


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def unpacked(archive: Path) -> Path:
    """The folder of a zip's files. It has the zip's name, so that messages make sense."""
    status = archive.stat()
    return _unpack(archive.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns))


@cache
def _unpack(path: Path, _version: tuple[int, ...]) -> Path:
    folder = Path(tempfile.mkdtemp(dir=_scratch()), path.name)
    folder.mkdir()
    try:
        with reading(path), open_archive(path) as archive:
            members = _wanted(path, archive.infolist())
            _check_room(folder, sum(member.file_size for member in members.values()))
            for name, member in members.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file, decoding(), archive.open(member) as packed:
                    shutil.copyfileobj(packed, file)
    except BaseException:
        shutil.rmtree(folder.parent, ignore_errors=True)
        raise
    return folder


def _wanted(path: Path, members: list[ZipInfo]) -> dict[str, ZipInfo]:
    """The plain files by name, less what macOS adds."""
    wanted, links = {}, []
    for member in members:
        name = _name_of(member)
        parts = name.split("/")
        if not parts[-1] or "__MACOSX" in parts or parts[-1].startswith("._"):
            continue
        check_name(name)
        if member.flag_bits & _ENCRYPTED:
            raise FormatError("it needs a password; unpack it, and give the folder")
        if stat.S_ISLNK(member.external_attr >> 16):
            links.append(name)
        else:
            wanted[name] = member
    if links:
        message = f"{path}: left out {len(links)} symbolic links, such as {links[0]}"
        warnings.warn(message, stacklevel=2)
    return wanted


def _name_of(member: ZipInfo) -> str:
    name = member.filename.replace("\\", "/")  # as PowerShell writes them
    if not member.flag_bits & _UTF8:  # which macOS leaves unset, though it writes UTF-8
        with suppress(UnicodeError):
            return name.encode("cp437").decode()
    return name


def _check_room(folder: Path, size: int) -> None:
    if size > shutil.disk_usage(folder).free:
        raise FormatError(
            f"it unpacks to {filesize.decimal(size)}, which {tempfile.gettempdir()} has no room "
            "for; set TMPDIR to another folder"
        )


@cache
def _scratch() -> Path:
    """A folder that goes when this process ends or, if that is killed, when the next makes one."""
    for owned in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_OWNED}"):
        if not owned.parent.is_symlink():
            with suppress(Busy, OSError), lock_file(owned.with_name(_LOCK)):
                shutil.rmtree(owned.parent)

    root, held, owner = Path(tempfile.mkdtemp(prefix=_PREFIX)), ExitStack(), os.getpid()
    held.callback(shutil.rmtree, root, ignore_errors=True)
    held.enter_context(lock_file(root / _LOCK))

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not a forked child
            held.close()

    (root / _OWNED).mkdir()  # only now, so that nobody takes it for abandoned
    return root / _OWNED
