"""Device memory. Blocks are recycled, so that repeated work allocates nothing."""

import bisect
import functools
from collections import deque
from collections.abc import Callable
from typing import Any

ALIGNMENT = 64  # words; where a binding may start, on every adapter
_LEAST_IDLE_WORDS = 1 << 27  # that may be kept, however little is in use


class _Lease:
    """Gives a block back when the last buffer that uses it has gone."""

    __slots__ = "_returned", "block"

    def __init__(self, block: Any, returned: deque[Any]) -> None:
        self.block, self._returned = block, returned

    def __del__(self) -> None:
        self._returned.append(self.block)


class Buffer:
    """So many 32-bit words. A shader may see more of them, so `arrayLength` means nothing."""

    __slots__ = "lease", "start", "words"

    def __init__(self, lease: _Lease, start: int, words: int) -> None:
        self.lease, self.start, self.words = lease, start, words

    def __len__(self) -> int:
        return self.words

    def __getitem__(self, span: slice) -> "Buffer":
        """A view. To be given to a kernel, it has to start at a multiple of ALIGNMENT."""
        start, stop, _ = span.indices(self.words)
        return Buffer(self.lease, self.start + start, max(stop - start, 0))


class Pool:
    """The queue runs in order, so a block can be lent again while its last use is still pending.

    As much may lie idle as was ever in use at once. Past that, the longest unused blocks go.
    """

    def __init__(self, allocate: Callable[[int], Any], forget: Callable[[], None]) -> None:
        self._allocate = allocate  # so many words
        self._forget = forget  # whatever else holds on to blocks
        # Every block, by its last use. Were a lease its only owner, and part of a cycle, the
        # collector would release the block's memory too.
        self._sizes: dict[Any, int] = {}
        self._returned: deque[Any] = deque()  # by any thread, at any time
        self._idle: dict[int, list[Any]] = {}  # by size
        self._idle_words = self._lent_words = 0
        self._most_idle = _LEAST_IDLE_WORDS

    def take(self, words: int, most: int) -> Buffer:
        self._collect()
        size = min(_rounded(words), most)
        block = self._reused(size, 2 * size)
        if block is None:
            self.trim(self._most_idle)
            self._sizes[block := self._allocate(size)] = size
        self._sizes[block] = size = self._sizes.pop(block)
        self._lent_words += size
        self._most_idle = max(self._most_idle, self._lent_words)
        return Buffer(_Lease(block, self._returned), 0, words)

    def trim(self, words: int) -> None:
        """Give idle blocks back to the driver, until so many words are left."""
        self._collect()
        if self._idle_words <= words:
            return
        for block, size in [*self._sizes.items()]:
            if self._idle_words > words and block in self._idle.get(size, ()):
                self._idle[size].remove(block)
                self._idle_words -= self._sizes.pop(block)
        self._forget()

    def _collect(self) -> None:
        while self._returned:
            size = self._sizes[block := self._returned.popleft()]
            # In a fixed order, so that repeated work gets the same blocks and their bind groups.
            bisect.insort(self._idle.setdefault(size, []), block, key=id)
            self._idle_words += size
            self._lent_words -= size

    def _reused(self, size: int, largest: int) -> Any:
        while size <= largest:
            if self._idle.get(size):
                self._idle_words -= size
                return self._idle[size].pop()
            size = _rounded(size + 1)
        return None


@functools.lru_cache(1024)
def _rounded(words: int) -> int:
    """Up to one of four sizes in each doubling."""
    grain = max(1 << words.bit_length() >> 3, ALIGNMENT)
    return max(-(-words // grain), 1) * grain
