"""Photos as steps want them: decoded ahead in the background, and kept within a budget."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from splatwise.captures.photos import Pixels, resize
from splatwise.core.memory import total_memory
from splatwise.training.config import TrainConfig

Wanted = tuple[int, tuple[int, int]]  # a view's index, and a width and height

_MOST_BYTES = 4 * 10**9
_MOST_THREADS = 4


def cache_budget(config: TrainConfig) -> int:
    if config.photo_cache_mb is not None:
        return int(config.photo_cache_mb * 1e6)
    return min(total_memory() // 4, _MOST_BYTES)


def _size(photo: Tensor) -> tuple[int, int]:
    return photo.shape[1], photo.shape[0]


class PhotoCache:
    """Keeps each photo at the size last wanted and, with the room left over, at full size.

    Every size is made from the full one, so the pixels do not depend on what was kept. No photo is
    evicted for another in use: each pass visits them all, so that would gain nothing.
    """

    def __init__(self, decode: Callable[[int], Pixels], budget: int) -> None:
        self._decode, self._budget = decode, budget
        self.held = 0  # bytes
        self._in_use: dict[int, Tensor] = {}
        self._originals: dict[int, Tensor] = {}
        self._lock = threading.Lock()  # over changes to those three
        self._coming: dict[Wanted, Future[Tensor]] = {}
        self._threads = ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS), "photos")

    def expect(self, photos: Sequence[Wanted]) -> None:
        """Start on photos that are about to be taken."""
        for wanted in photos:
            if wanted not in self._coming and self._ready(*wanted) is None:
                self._coming[wanted] = self._threads.submit(self._load, *wanted)

    def take(self, wanted: Wanted) -> Tensor:
        """uint8 [height, width, 3 or 4], which must not be changed.

        While a photo is kept it is one tensor, by which a back end knows its own copy.
        """
        coming = self._coming.pop(wanted, None)
        return coming.result() if coming else self._load(*wanted)

    def _ready(self, index: int, size: tuple[int, int]) -> Tensor | None:
        photo = self._in_use.get(index)
        return photo if photo is not None and _size(photo) == size else None

    def _load(self, index: int, size: tuple[int, int]) -> Tensor:
        if (photo := self._ready(index, size)) is not None:
            return photo
        if (original := self._originals.get(index)) is None:
            original = torch.from_numpy(self._decode(index))
        resized = _size(original) != size
        photo = torch.from_numpy(resize(original.numpy(), size)) if resized else original
        with self._lock:
            for shelf in (self._in_use, self._originals):
                if index in shelf:
                    self.held -= shelf.pop(index).nbytes
            while self._originals and self.held + photo.nbytes > self._budget:
                self.held -= self._originals.popitem()[1].nbytes
            self._keep(self._in_use, index, photo)
            if photo is not original:
                self._keep(self._originals, index, original)
        return photo

    def _keep(self, shelf: dict[int, Tensor], index: int, photo: Tensor) -> None:
        if self.held + photo.nbytes <= self._budget:
            shelf[index] = photo
            self.held += photo.nbytes
