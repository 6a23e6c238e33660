"""Timing on a machine that is doing other things too."""

import time
from collections.abc import Callable, Iterator
from math import inf

Timer = Callable[[Callable[[], object]], float]  # seconds
Table = Iterator[list[str]]  # the heading, then the rows


def best_seconds(job: Callable[[], object], budget: float = 0.3, least_runs: int = 3) -> float:
    """The quickest of as many runs as fit in `budget` seconds: noise only ever adds time."""
    job()  # warms the caches and the recycled buffers
    best, runs, deadline = inf, 0, time.perf_counter() + budget
    while runs < least_runs or time.perf_counter() < deadline:
        start = time.perf_counter()
        job()
        best, runs = min(best, time.perf_counter() - start), runs + 1
    return best


def print_table(table: Table) -> None:
    for line in _lines(table):
        print(line, flush=True)


def markdown(table: Table) -> str:
    return "\n".join(_lines(table))


def _lines(table: Table) -> Iterator[str]:
    heading = next(table)
    yield f"\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|"
    yield from (f"| {' | '.join(row)} |" for row in table)
