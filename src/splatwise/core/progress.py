"""Progress with the time left: a bar on a terminal, and a line for each tenth in a log."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")


def say(line: str) -> None:
    """Print a line, above the bar if there is one."""
    print(line, file=sys.stderr)


def each(label: str, items: Sequence[T]) -> Iterator[T]:
    """The items, with progress shown."""
    with progress(label, len(items)) as advance:
        for item in items:
            yield item
            advance("")


@contextmanager
def progress(
    label: str, total: int, done: int = 0, clock: Callable[[], float] = time.monotonic
) -> Iterator[Callable[[str], None]]:
    """Yield a function to call, with a note to show, as each of `total` pieces of work ends.

    `clock` gives seconds, and may stand still in a pause.
    """
    console = Console(stderr=True)
    bar = Progress(
        label,
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
        console=console,
        get_time=clock,
        refresh_per_second=2,  # drawing the bar holds the GIL
    )
    task_id = bar.add_task("", total=total, completed=done)
    (task,) = bar.tasks
    start = clock()

    def advance_bar(note: str) -> None:
        bar.update(task_id, advance=1, description=note)

    def advance_log(note: str) -> None:
        advance_bar(note)
        done = int(task.completed)
        if 10 * done // total > 10 * (done - 1) // total:
            spent = timedelta(seconds=round(clock() - start))
            left = timedelta(seconds=task.time_remaining or 0)
            line = f"{label} {done}/{total}, {spent} spent, {left} left  {note}"
            console.out(line.rstrip(), highlight=False)

    if console.is_interactive:
        with bar:
            yield advance_bar
    else:
        yield advance_log
