"""Which photos are worth comparing."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

Pair = tuple[int, int]  # of image ids, the lower first


class Reach(NamedTuple):
    """How many others a photo is compared with."""

    gaps: Sequence[int]  # to those before and after it by name, which is usually by time
    alike: int  # by retrieval, which closes loops
    near: int  # by GPS


NARROW, WIDE = Reach((1, 2, 4), 6, 8), Reach((1, 2, 3, 4, 5, 6), 30, 20)
CLOSEST = Reach((1, 2), 4, 4)


class Neighbours:
    def __init__(
        self,
        order: Sequence[int],  # the image ids, by name
        similarities: NDArray[np.float32],  # in that order
        positions: Mapping[int, Sequence[float]],  # in metres, of those that have one
    ) -> None:
        self._order, self._similarities, self._positions = order, similarities, positions
        self._rank = {photo: rank for rank, photo in enumerate(order)}
        self._tagged = list(positions)
        self._tree = KDTree(np.reshape([*positions.values()], (-1, 3)))

    def of(self, photo: int, reach: Reach) -> set[int]:
        rank, count = self._rank[photo], len(self._order)
        beside = {rank + side * gap for gap in reach.gaps for side in (-1, 1)} & {*range(count)}
        # Retrieval is spent on photos that the order does not suggest already.
        by_likeness = np.argsort(-self._similarities[rank], kind="stable").tolist()
        alike = islice((x for x in by_likeness if x != rank and x not in beside), reach.alike)
        others = {self._order[x] for x in chain(beside, alike)}
        if photo in self._positions:
            nearest = range(1, min(reach.near + 1, len(self._tagged)) + 1)
            _, rows = self._tree.query(self._positions[photo], list(nearest))
            others.update(self._tagged[row] for row in np.ravel(rows))
        return others - {photo}

    def pairs(self, photos: Iterable[int], reach: Reach) -> set[Pair]:
        return {(min(a, b), max(a, b)) for a in photos for b in self.of(a, reach)}
