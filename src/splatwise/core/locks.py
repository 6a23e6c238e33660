"""Locks that the system holds for a process, and so drops when it is killed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


class Busy(Exception):
    """Someone else has the lock."""


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold a lock on `path`, which exists for that time. One that is left behind means nothing."""
    with _acquired(path) as file:
        try:
            yield
        finally:
            if sys.platform == "win32":  # where a file that is open cannot be removed
                file.close()
            with suppress(OSError):
                path.unlink()


def _acquired(path: Path) -> BinaryIO:
    while True:
        file = path.open("ab")
        try:
            _lock(file)
        except (BlockingIOError, PermissionError):
            file.close()
            raise Busy from None
        except OSError:  # a file system without locks, as on some clusters
            return file
        # Its last holder may have removed it between the opening and the locking.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
