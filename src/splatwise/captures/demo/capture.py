"""Photographing the demo scene from all round, as a COLMAP capture."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from splatwise.captures.colmap import ColmapCamera, ColmapImage, Model, write_model
from splatwise.captures.demo.shapes import Array, unit, vector
from splatwise.captures.demo.tracer import first_hit, trace
from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write

_TARGET = vector(0, 0, 0.1)
_DISTANCE = 3.7
_ELEVATIONS = (14, 39)  # degrees
_SEED_RAYS = 10_000  # about half of them meet the scene
_EDGE_CONTRAST = 0.05
# Offsets within a pixel. With its centre, they are a lattice with one sample per row and column.
_SUBPIXELS = (np.outer([1, 3], np.arange(1, 7)).astype(np.float32) + 3) % 7 / 7 - 3 / 7
# The scene has z up; captures, and so viewers of splat files, have y down.
_TO_CAPTURE = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], np.float64)


def write_demo_capture(
    folder: str | os.PathLike[str], views: int = 48, size: tuple[int, int] = (320, 240)
) -> None:
    """Ray-trace a still life on black into `folder`, as `views` photos of `size` (width, height).

    The same arguments give the same files.
    """
    if min(views, *size) < 1:
        raise InputError(f"views and size must be positive, not {views} and {size}")
    folder = Path(folder)
    width, height = size
    focal = _focal(width, height)

    def write_view(index: int) -> tuple[ColmapImage, Array, Array]:
        rig = _Rig(*_orbit(index, views), focal, width, height)
        name = f"view_{index:04}.png"
        photo = rig.photograph()
        with atomic_write(folder / "images" / name) as file:
            Image.fromarray(photo).save(file, "PNG", compress_level=1)
        rng = np.random.default_rng(index)
        count = min(math.ceil(_SEED_RAYS / views), width * height)
        return rig.colmap_image(name), *rig.probe(
            photo, rng.choice(width * height, count, replace=False)
        )

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # NumPy releases the GIL
        images, points, colors = zip(*pool.map(write_view, range(views)), strict=True)
    camera = ColmapCamera("PINHOLE", width, height, (focal, focal, width / 2, height / 2))
    model = Model({1: camera}, list(images), np.concatenate(points), np.concatenate(colors))
    write_model(folder / "sparse" / "0", model)


def demo_depth(index: int, views: int, size: tuple[int, int]) -> Array:
    """The true depth [height, width] of one photo of that capture, infinite where it is empty."""
    rig = _Rig(*_orbit(index, views), _focal(*size), *size)
    rays = rig.rays(np.arange(rig.width * rig.height))
    depth: Array = first_hit(rig.eye, rays)[0] * (rig.axes[:, 2] @ rays)
    return depth.reshape(rig.height, rig.width)


def _focal(width: int, height: int) -> float:
    return min(1.55 * width, 1.55 * height * 4 / 3)


def _orbit(index: int, views: int) -> tuple[Array, Array]:
    """A camera's position, and its right, down and forward axes as columns."""
    azimuth = 2 * math.pi * index / views
    # Steps of the golden ratio spread any run of neighbours evenly over the heights.
    elevation = math.radians(np.interp((0.35 + 0.618034 * index) % 1, (0, 1), _ELEVATIONS))
    forward = -unit(vector(math.cos(azimuth), math.sin(azimuth), math.tan(elevation)))
    right = vector(-math.sin(azimuth), math.cos(azimuth), 0)
    axes = np.hstack([right, np.cross(forward, right, axis=0), forward])
    return _TARGET - _DISTANCE * forward, axes


@dataclass(frozen=True, eq=False)
class _Rig:
    """A pinhole camera in the scene."""

    eye: Array  # [3, 1]
    axes: Array  # [3, 3], camera to scene
    focal: float
    width: int
    height: int

    def rays(self, pixels: Array, offset: Array | tuple[float, float] = (0, 0)) -> Array:
        """[3, N] directions through pixels, given by their row-major indices."""
        row, column = np.divmod(pixels, self.width)
        x = (column.astype(np.float32) + (0.5 - self.width / 2) + offset[0]).ravel()
        y = (row.astype(np.float32) + (0.5 - self.height / 2) + offset[1]).ravel()
        return unit(self.axes[:, :1] * x + self.axes[:, 1:2] * y + self.axes[:, 2:] * self.focal)

    def photograph(self) -> Array:
        """uint8 [height, width, 3]: one ray per pixel, and six more where neighbours differ."""
        colors = trace(self.eye, self.rays(np.arange(self.width * self.height)))
        image = colors.reshape(3, self.height, self.width)
        across = np.abs(np.diff(image, axis=2)).max(axis=0) > _EDGE_CONTRAST
        down = np.abs(np.diff(image, axis=1)).max(axis=0) > _EDGE_CONTRAST
        on_edge = np.zeros((self.height, self.width), bool)
        on_edge[:, 1:] |= across
        on_edge[:, :-1] |= across
        on_edge[1:] |= down
        on_edge[:-1] |= down
        edges, extra = np.flatnonzero(on_edge), _SUBPIXELS.shape[1]
        samples = trace(self.eye, self.rays(edges, _SUBPIXELS[:, :, None]))
        colors[:, edges] += samples.reshape(3, extra, len(edges)).sum(axis=1)
        colors[:, edges] /= extra + 1
        levels: Array = np.rint(255 * colors.T).astype(np.uint8)
        return levels.reshape(self.height, self.width, 3)

    def probe(self, photo: Array, pixels: Array) -> tuple[Array, Array]:
        """The surface point and the colour, [P, 3] each, of those pixels that show the scene."""
        rays = self.rays(pixels)
        distance, which = first_hit(self.eye, rays)
        hit = which >= 0
        points = _TO_CAPTURE @ (self.eye + distance[hit] * rays[:, hit])
        return points.T, photo.reshape(-1, 3)[pixels[hit]]

    def colmap_image(self, name: str) -> ColmapImage:
        x, y, z, w = Rotation.from_matrix((_TO_CAPTURE @ self.axes).T).as_quat()
        return ColmapImage(name, 1, (w, x, y, z), tuple((-self.axes.T @ self.eye)[:, 0].tolist()))
