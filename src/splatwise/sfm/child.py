"""Running the solver in a process of its own.

pycolmap brings its own zlib and OpenMP, which clash with Pillow's and torch's; it logs to stderr,
aborts on a failed check, and does not stop for Ctrl-C.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from itertools import groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from splatwise.core.errors import InputError

# Given a label and a total, yields a function to call with a status after each piece of work.
Progress = Callable[[str, int], AbstractContextManager[Callable[[str], None]]]
# Given the names of the photos that are posed, saves more frames from the gaps in any videos.
# Returns the name of each, with that of a frame that has the same lens.
MoreFrames = Callable[[list[str]], dict[str, str]]

# The solver has threads of its own, so its libraries get one each.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_LAST_LINES = 5  # of its log, which is not kept if it fails


def solve_in_child(
    work: Path, job: Mapping[str, object], log: Path, progress: Progress, more_frames: MoreFrames
) -> None:
    """Pose the photos in `work/images`. The model, if there is one, is left in `work/sparse/0`."""
    with TemporaryDirectory(dir=work) as scratch:  # for the job and the features
        (job_file := Path(scratch, "job.json")).write_text(json.dumps(job))
        _run([work.absolute(), job_file.absolute()], log, progress, more_frames)


def _run(arguments: Iterable[Path], log: Path, progress: Progress, more_frames: MoreFrames) -> None:
    # -P, or a stray numpy.py in the user's folder would be imported.
    command = [sys.executable, "-P", "-m", "splatwise.sfm.solver", *map(str, arguments)]
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,  # the solver exits when this closes, so it never outlives us
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | _ONE_THREAD,
        ) as child,
    ):
        try:
            _follow(child, progress, more_frames)
            status = child.wait()
        finally:
            child.kill()
    if status:
        cause = (
            f"signal {-status}, perhaps for want of memory" if status < 0 else f"status {status}"
        )
        last = log.read_text(errors="replace").strip().splitlines()[-_LAST_LINES:]
        raise InputError("\n  ".join([f"the pose solver ended with {cause}", *last]))


def _follow(child: "subprocess.Popen[bytes]", progress: Progress, more_frames: MoreFrames) -> None:
    """A line of the solver's is `[stage, total]`, for one piece of that stage, or a question."""
    assert child.stdin
    assert child.stdout
    lines = (json.loads(line) for line in child.stdout if line.startswith((b'["', b'{"')))
    for message, group in groupby(lines):
        if isinstance(message, dict):
            child.stdin.write(json.dumps(more_frames(message["posed"])).encode() + b"\n")
            child.stdin.flush()
            continue
        with progress(*message) as advance:
            for _ in islice(group, 1, None):  # the first only opens the stage
                advance("")
