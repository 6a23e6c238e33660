"""A map's pixels: north is up, and row 0 is the northmost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from splatwise.core.similarity import Array


@dataclass(frozen=True)
class Grid:
    west: float
    north: float
    resolution: float
    width: int
    height: int

    @classmethod
    def over(cls, low: Array, high: Array, resolution: float, origin: Array) -> Self:
        """Its lines lie at whole multiples of `resolution` once `origin` is added."""
        first = np.floor((low[:2] + origin[:2]) / resolution)
        last = np.floor((high[:2] + origin[:2]) / resolution) + 1
        west, north = np.array([first[0], last[1]]) * resolution - origin[:2]
        width, height = map(int, last - first)
        return cls(float(west), float(north), resolution, width, height)

    @property
    def east(self) -> float:
        return self.west + self.width * self.resolution

    @property
    def south(self) -> float:
        return self.north - self.height * self.resolution

    def centres(self) -> tuple[Array, Array]:
        """x and y of each pixel, [H, W] each."""
        rows, columns = (np.indices((self.height, self.width)) + 0.5) * self.resolution
        return self.west + columns, self.north - rows

    def part(self, column: int, row: int, width: int, height: int) -> Self:
        """It may reach past the edges."""
        west, north = self.west + column * self.resolution, self.north - row * self.resolution
        return replace(self, west=west, north=north, width=width, height=height)

    def finer(self, factor: int) -> Self:
        whole = self.part(0, 0, factor * self.width, factor * self.height)
        return replace(whole, resolution=self.resolution / factor)

    def coarser(self, factor: int, margin: int) -> Self:
        """With pixels that are `factor` of these a side, and `margin` more of them all round."""
        width, height = (-(-side // factor) + 2 * margin for side in (self.width, self.height))
        wider = self.part(-margin * factor, -margin * factor, width, height)
        return replace(wider, resolution=factor * self.resolution)

    def tiles(self, side: int) -> Iterator[tuple[int, int, Self]]:
        """Each with its first column and row. To and fro, so that each adjoins the last."""
        for turn, row in enumerate(range(0, self.height, side)):
            for column in range(0, self.width, side)[:: -1 if turn % 2 else 1]:
                size = min(side, self.width - column), min(side, self.height - row)
                yield column, row, self.part(column, row, *size)
