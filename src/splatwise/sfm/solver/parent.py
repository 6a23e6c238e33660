"""Talking to the parent process, a line of JSON at a time. See `sfm/child.py` for its side."""

import json
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence

_answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()


def listen() -> None:
    """From now on, take the parent's answers, and exit as soon as it has gone."""

    def read() -> None:
        # Not `sys.stdin`, whose lock this thread would still hold as the interpreter shuts down.
        for line in os.fdopen(sys.stdin.fileno(), "rb", buffering=0, closefd=False):
            _answers.put(line)
        os._exit(1)

    threading.Thread(target=read, daemon=True).start()


def stage(label: str, total: int) -> Callable[[], None]:
    """Open a stage of the parent's progress, and return what reports each piece of it."""
    left = iter(range(total + 1))  # a photo may be posed in several models

    def report() -> None:
        if total and next(left, None) is not None:
            print(json.dumps([label, total]), flush=True)

    report()
    return report


def more_frames(posed: Sequence[str]) -> dict[str, str]:
    """Frames from a video's gaps, which the parent saves: each name, and one with the same lens."""
    print(json.dumps({"posed": posed}), flush=True)
    return dict(json.loads(_answers.get()))
