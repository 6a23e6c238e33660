"""Writing a file whole or not at all.

It is written as a draft beside its target, and then renamed. A process that is killed leaves its
draft behind, so the next one to write in that folder removes it.
"""

import functools
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from splatwise.core.errors import InputError

_DRAFT = ".splatwise-{}.tmp"
_TIME_TO_LOCK = 60  # seconds for which an empty draft may be one that is about to be locked


def check_exists(*paths: Path | None) -> None:
    """For a command's inputs, before it spends seconds on loading torch."""
    for path in paths:
        if path is not None and not path.exists():
            raise InputError(f"{path} does not exist")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` once the block ends without an error.

    Missing parent folders are created. Until then, whatever was at `path` is untouched.
    """
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device is not to be replaced
        with path.open("wb") as file:
            yield file
        return

    target = path.resolve()  # write through a symbolic link, not over it
    target.parent.mkdir(parents=True, exist_ok=True)
    _sweep_once(target.parent)
    # Beside the target, as a rename is only atomic within one file system. Not `tempfile`,
    # whose files ignore the umask and would be readable by their owner alone.
    draft = target.with_name(_DRAFT.format(secrets.token_hex(8)))
    with named_errors(path, draft), ExitStack() as afterwards:
        with draft.open("xb") as file:
            afterwards.callback(draft.unlink, missing_ok=True)
            with suppress(OSError):  # where there are no locks, nothing is swept either
                afterwards.enter_context(_locked(file))
            with suppress(OSError):
                shutil.copymode(target, draft)
            yield file
            _flush_to_disk(file)
        draft.replace(target)


def write_together(files: Mapping[Path, bytes]) -> None:
    """Write the files of one whole. The first is its index, and is only ever beside its own parts.

    No earlier file is touched until every draft is on the disk.
    """
    index, *parts = files
    with ExitStack() as drafts:
        for path, data in files.items():
            file = drafts.enter_context(atomic_write(path))
            file.write(data)
            _flush_to_disk(file)
        if parts:
            index.resolve().unlink(missing_ok=True)


@contextmanager
def named_errors(path: str | os.PathLike[str], draft: Path | None = None) -> Iterator[None]:
    """Put `path` into the system's errors, which name no file when a write fails."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


def sweep(folder: Path) -> None:
    """Remove the drafts that nobody is writing any more."""
    for draft in folder.glob(_DRAFT.format("*")):
        with suppress(OSError):
            status = draft.stat()
            if status.st_size or status.st_mtime < time.time() - _TIME_TO_LOCK:
                with ExitStack() as afterwards:
                    with draft.open("r+b") as file:
                        afterwards.enter_context(_locked(file))
                    draft.unlink()


_sweep_once = functools.lru_cache(sweep)  # a folder may get thousands of files


@contextmanager
def _locked(file: BinaryIO) -> Iterator[None]:
    """A lock that outlasts the closing of `file`, but not its process. OSError if it is taken."""
    if sys.platform == "win32":  # where a file that is open cannot be removed
        yield
    else:
        import fcntl

        with os.fdopen(os.dup(file.fileno()), "wb") as twin:
            fcntl.flock(twin, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield


def _flush_to_disk(file: BinaryIO) -> None:
    file.flush()
    if file.seekable():  # not a pipe
        os.fsync(file.fileno())
