"""A 360 photo as a rig of six pinhole views: the faces of a cube around the camera.

The photo is equirectangular, as in COLMAP and nerfstudio: its middle is straight ahead, longitude
grows to the right, and its top row is straight up.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from splatwise.captures.capture import Capture, View
from splatwise.captures.distortion import Array
from splatwise.captures.lens import Lens, sampled
from splatwise.captures.photos import (
    Pixels,
    Size,
    bounded,
    photo_size,
    read_photo,
    resize,
    same_proportions,
    unpremultiplied,
)
from splatwise.core.errors import InputError

EQUIRECTANGULAR = "EQUIRECTANGULAR"  # the camera model's name
FACES_ACROSS = 4  # a panorama is this many faces wide
FACE_LENS = Lens("PINHOLE", 0.5, 0.5, 0.5, 0.5, ())  # 90 degrees each way
_AXES = {  # each face's right, down and forward, in those of the panorama
    "back": ((-1, 0, 0), (0, 1, 0), (0, 0, -1)),
    "down": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "front": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "left": ((0, 0, 1), (0, 1, 0), (-1, 0, 0)),
    "right": ((0, 0, -1), (0, 1, 0), (1, 0, 0)),
    "up": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
}
_MOST_ACROSS = 6  # faces: a panorama any wider has more detail than even their edges show
_STRIP = 1 << 20  # samples at a time, to bound the memory
_MARGIN = 3  # pixels, for the bicubic filter


@dataclass(frozen=True, eq=False)
class Face(View):
    """A view that is cut from the panorama at `path`. That of `a.jpg` is named as `a.jpg#left`."""

    side: str = "front"

    def pixels(self) -> Pixels:
        size = self._enough_of(photo_size(self.path, upright=self.upright))
        return self.rectify(
            read_photo(self.path, upright=self.upright, size=size, to_srgb=self.to_srgb)
        )

    def rectify(self, pixels: Pixels) -> Pixels:
        height, width, _ = pixels.shape
        size = self.camera.width, self.camera.height
        panorama = resize(pixels, self._enough_of((width, height)))
        # Sampled finely and then shrunk, so as not to alias. Towards the poles the columns crowd.
        polar = self.side in ("up", "down")
        samples = 2 * max(size) if polar else max(*size, math.ceil(panorama.shape[1] / math.pi))
        slopes = (2 * np.arange(samples, dtype=np.float32) + 1) / samples - 1
        strips = np.array_split(slopes, math.ceil(samples**2 / _STRIP))
        return resize(np.vstack([_cut(panorama, self.side, slopes, y) for y in strips]), size)

    def _read(self, *, premultiplied: bool) -> Pixels:
        return self.pixels() if premultiplied else unpremultiplied(self.pixels())

    def _enough_of(self, panorama: Size) -> Size:
        return bounded(panorama, _MOST_ACROSS * max(self.camera.width, self.camera.height))


def is_two_to_one(size: Size) -> bool:
    return same_proportions(size, (2 * size[1], size[1]))


def check_panorama(name: Path | str, size: Size) -> None:
    if not is_two_to_one(size):
        raise InputError(
            f"{name} is {size[0]}x{size[1]}, but an equirectangular panorama is twice as wide as "
            "it is high; export it stitched, uncropped and for one eye"
        )


def with_all_faces(capture: Capture) -> Capture:
    """While a capture is read, each panorama is just its front face, under the photo's name."""
    rigs = {view: rig_of(view) for view in (*capture.views, *capture.test_views)}
    views, test_views = (
        tuple(sorted((x for view in some for x in rigs[view]), key=lambda view: view.name))
        for some in (capture.views, capture.test_views)
    )
    return replace(capture, views=views, test_views=test_views)


def rig_of(view: View) -> list[View]:
    """The six faces that go with a front one, or any other photo's view alone."""
    if not isinstance(view, Face):
        return [view]
    faces: list[View] = []
    for side, axes in _AXES.items():
        viewmat = view.camera.viewmat.clone()
        viewmat[:3] = viewmat.new_tensor(axes) @ viewmat[:3]
        camera = replace(view.camera, viewmat=viewmat)
        faces.append(replace(view, name=f"{view.name}#{side}", camera=camera, side=side))
    return faces


def photo_name(view: View) -> str:
    """The name that a panorama's faces share, or any other view's own."""
    return view.name.removesuffix(f"#{view.side}") if isinstance(view, Face) else view.name


def one_per_photo(views: Iterable[View]) -> list[View]:
    """The front face stands for a panorama."""
    return [view for view in views if not isinstance(view, Face) or view.side == "front"]


def _cut(panorama: Pixels, side: str, across: Array, along: Array) -> Pixels:
    """[Y, X, C]: a face at the places `across` [X] and `along` [Y], from -1 to 1 right and down."""
    height, width, _ = panorama.shape
    right, down, forward = np.array(_AXES[side], np.float32)[..., None, None]
    x, y, z = right * across + (down * along[:, None] + forward)
    longitude, latitude = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
    if side == "back":  # which goes on across the seam
        longitude %= 2 * math.pi
    u, v = (longitude / (2 * math.pi) + 0.5) * width, (latitude / math.pi + 0.5) * height

    # Only the part that is seen is turned into floats.
    columns, rows = (np.arange(int(p.min()) - _MARGIN, int(p.max()) + _MARGIN) for p in (u, v))
    window = panorama.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="wrap")
    grid = [(p - int(span[0])) * (2 / len(span)) - 1 for p, span in ((u, columns), (v, rows))]
    return sampled(window, torch.from_numpy(np.stack(grid, axis=-1)))
