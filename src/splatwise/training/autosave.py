"""When a run is due for a checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from splatwise.core.ranks import Ranks

_SECONDS = 180  # the most work that a crash loses...
_MOST_SHARE = 0.03  # ...unless saving would then take more of the time than this


class Autosave:
    """Every so many steps, and by the clock. With 0 steps, never."""

    def __init__(self, steps: int) -> None:
        self._steps, self._deadline = steps, monotonic() + _SECONDS

    def is_due(self, steps_done: int) -> bool:
        """All ranks must ask together, as their clocks differ."""
        if not self._steps:
            return False
        late = Ranks.current().largest(int(monotonic() >= self._deadline))
        return bool(late) or steps_done % self._steps == 0

    @contextmanager
    def saving(self) -> Iterator[None]:
        start = monotonic()
        yield
        now = monotonic()
        self._deadline = now + max(_SECONDS, (now - start) / _MOST_SHARE)
