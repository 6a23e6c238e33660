"""Launches that are worked out once, on buffers that stay put, and then made again and again."""

import bisect
import sys
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any, Generic, Protocol, TypeVar

B = TypeVar("B")  # a block of a device's memory


class Recording(Protocol):
    def replay(self, changes: Mapping[str, Any]) -> None:
        """Launch all. Each kernel that has an argument of one of these names gets that value."""


class Arena(Generic[B]):
    """Scratch memory that all recordings share, as only one runs at a time."""

    def __init__(
        self, allocate: Callable[[int], B], forget: Callable[[], None], most: int = sys.maxsize
    ) -> None:
        self._allocate, self._most = allocate, most  # in one block
        self._forget = forget  # the recordings, before a block of theirs goes
        self._free: list[tuple[int, B]] = []  # by size
        self._taken: list[tuple[int, B]] = []

    def rewound(self) -> Callable[[int], B]:
        """How a new recording takes blocks, to which every one is free."""
        self._free, self._taken = sorted(self._free + self._taken, key=itemgetter(0)), []
        return partial(Arena._take, weakref.proxy(self))  # a cycle would outlive its queue

    def clear(self) -> None:
        self._forget()
        self._free, self._taken = [], []

    def _take(self, size: int) -> B:
        """The smallest free block that is so large, or else a new one in place of the largest."""
        place = bisect.bisect_left(self._free, size, key=itemgetter(0))
        if place < len(self._free):
            self._taken.append(self._free.pop(place))
        else:
            if self._free:
                self._forget()
                self._free.pop()
            room = max(size, min(size + size // 16, self._most))  # as photos' sizes vary a little
            self._taken.append((room, self._allocate(room)))
        return self._taken[-1][1]
