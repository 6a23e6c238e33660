"""The part of a photo that holds the subject."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from splatwise.captures import View
from splatwise.captures.photos import Pixels, read_photo
from splatwise.priors.subject.silhouettes import Flags, Floats


@dataclass(frozen=True)
class Window:
    """Rows and columns of a photo's file, at the size of its view's camera."""

    view: View
    rows: slice
    columns: slice

    @classmethod
    def whole(cls, view: View) -> Self:
        return cls(view, slice(0, view.camera.height), slice(0, view.camera.width))

    @classmethod
    def around(cls, view: View, mask: Flags, margin: float) -> Self:
        """`margin` is a share of the mask's longer side. With no mask it is the whole photo."""
        if not mask.any():
            return cls.whole(view)
        down, across = (np.flatnonzero(mask.any(axis=axis)).tolist() for axis in (1, 0))
        room = 2 + round(margin * max(down[-1] - down[0], across[-1] - across[0]))
        rows, columns = (
            slice(max(0, span[0] - room), min(side, span[-1] + 1 + room))
            for span, side in zip((down, across), mask.shape, strict=True)
        )
        return cls(view, rows, columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def corners(self) -> Floats:
        """The places of the top left and the bottom right."""
        pixels = [[self.columns.start, self.rows.start], [self.columns.stop, self.rows.stop]]
        return np.divide(pixels, (self.view.camera.width, self.view.camera.height), dtype="f4")

    def picture(self) -> Pixels:
        view, size = self.view, (self.view.camera.width, self.view.camera.height)
        photo = read_photo(view.path, upright=view.upright, size=size, to_srgb=view.to_srgb)
        return photo[self.rows, self.columns, :3]

    def inward(self, places: Floats) -> Floats:
        """Places [N, 2] on the photo as places on the window."""
        pixels = places * (self.view.camera.width, self.view.camera.height)
        result: Floats = (pixels - (self.columns.start, self.rows.start)) / self.shape[::-1]
        return result

    def crop(self, mask: Flags) -> Flags:
        return mask[self.rows, self.columns]

    def paste(self, mask: Flags) -> Flags:
        """A mask on the window as one on the photo."""
        whole = np.zeros((self.view.camera.height, self.view.camera.width), bool)
        whole[self.rows, self.columns] = mask
        return whole


def resampled(values: Floats, shape: tuple[int, ...]) -> Floats:
    height, width = shape
    return np.asarray(Image.fromarray(values).resize((width, height), Image.Resampling.BILINEAR))
