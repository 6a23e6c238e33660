"""Launches that are worked out once, on buffers that stay put, and then made again and again."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Generic, Protocol, TypeVar

B = TypeVar("B")  # a block of a device's memory


class Recording(Protocol):
    def replay(self, changes: Mapping[str, Any]) -> None:
        """Launch all. Each kernel that has an argument of one of these names gets that value."""


class Arena(Generic[B]):
    """Scratch memory that all recordings share: the n-th request of each gets the n-th block."""

    def __init__(
        self, allocate: Callable[[int], B], forget: Callable[[], None], most: int = sys.maxsize
    ) -> None:
        self._allocate, self._most = allocate, most  # in one block
        self._forget = forget  # the recordings, before a block of theirs goes
        self._blocks: dict[int, tuple[int, B]] = {}
        self._taken = 0

    def rewind(self) -> None:
        self._taken = 0

    def take(self, size: int) -> B:
        """At least so large. There is a little to spare, as photos and models vary a little."""
        place, self._taken = self._taken, self._taken + 1
        if place in self._blocks and self._blocks[place][0] < size:
            self._forget()
            del self._blocks[place]
        if place not in self._blocks:
            room = max(size, min(size + size // 16, self._most))
            self._blocks[place] = room, self._allocate(room)
        return self._blocks[place][1]
