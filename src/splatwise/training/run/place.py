"""Where a run works. One that replaces another keeps to a folder of its own until it has ended."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from splatwise.core.output import (
    INCOMING,
    PICTURES,
    POSES_PICTURE,
    POSES_REPORT,
    check_output,
    locked,
    swap_in,
)
from splatwise.core.ranks import Ranks
from splatwise.sfm.folder import POSE_FILES, RECORD
from splatwise.training.checkpoint import CHECKPOINT
from splatwise.training.run.board import BOARD
from splatwise.training.run.folder import RESULTS

UNFINISHED = ".splatwise-unfinished"


def latest_checkpoint(folder: Path) -> Path:
    """The one that `--resume` goes on from. It need not exist."""
    newer = (folder / name / CHECKPOINT for name in (INCOMING, UNFINISHED))
    return next(filter(Path.exists, newer), folder / CHECKPOINT)


@contextmanager
def workplace(
    folder: Path, *, overwrite: bool, resume: bool = False, extra: Sequence[str] = ()
) -> Iterator[Path]:
    """Lock `folder`, and yield it or, if it has results to lose, the place for their successors.

    `extra` are patterns of the caller's own results. Every rank calls this.
    """
    ranks, aside = Ranks.current(), False
    with ExitStack() as stack:
        with ranks.together():
            if ranks.is_first:
                stack.enter_context(locked(folder))
                if aside := _works_aside(folder, [*RESULTS, *extra], overwrite, resume):
                    stack.enter_context(_succeeding(folder))
        yield folder / UNFINISHED if ranks.largest(aside) else folder


def lend_poses(folder: Path, work: Path) -> None:
    """Give `work` the poses that were solved in `folder`, unless it has later ones."""
    if (work / RECORD).exists() or not (folder / RECORD).exists():
        return
    discard_poses(work)
    for path in (path for pattern in POSE_FILES for path in folder.glob(pattern)):
        if path.is_dir():
            shutil.copytree(path, work / path.name, copy_function=_link)
        elif path.name in (POSES_REPORT, POSES_PICTURE):
            _link(path, work / path.name)
    _link(folder / RECORD, work / RECORD)  # last, as it says that they are whole


def discard_poses(work: Path) -> None:
    for path in [path for pattern in POSE_FILES for path in work.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _works_aside(folder: Path, patterns: Sequence[str], overwrite: bool, resume: bool) -> bool:
    checkpoint = latest_checkpoint(folder)
    if resume:
        return checkpoint.parent != folder
    patterns = [*patterns, f"{UNFINISHED}/{CHECKPOINT}"]
    remedy = "--resume or --overwrite" if checkpoint.exists() else "--overwrite"
    check_output(folder, patterns, overwrite=overwrite, remedy=remedy)
    return overwrite and any(any(folder.glob(pattern)) for pattern in (*patterns, RECORD))


@contextmanager
def _succeeding(folder: Path) -> Iterator[None]:
    work = folder / UNFINISHED
    try:
        with locked(work):  # which clears up after a kill there too
            yield
    except BaseException:
        if not (work / CHECKPOINT).exists() and _record_in(work) in (None, _record_in(folder)):
            shutil.rmtree(work, ignore_errors=True)  # nothing there took long to make
        raise
    # Photos and poses are replaced whole. Among pictures and logs may be some of the user's own.
    whole = [f"{path.name}/" for path in work.glob("[!.]*/") if path.name not in (PICTURES, BOARD)]
    swap_in(work, folder, [*RESULTS, *whole])


def _record_in(folder: Path) -> bytes | None:
    return (folder / RECORD).read_bytes() if (folder / RECORD).is_file() else None


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # as on exFAT
        shutil.copy(source, target)
