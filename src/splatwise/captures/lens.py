"""Resampling a photo from its real lens to an ideal one, with no pixels from outside the photo."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from splatwise.captures.colmap import ColmapCamera
from splatwise.captures.distortion import DISTORTIONS, Array, Plane, opencv
from splatwise.captures.photos import Pixels
from splatwise.core.camera import FISHEYE_REACH, Camera, within_reach

_ZOOMS = np.geomspace(4, 0.5, 769)  # 0.27% apart
_STRIDE = 32  # of the first search through those
_ALONG = np.linspace(0, 1, 64, endpoint=False)
_BORDER = np.hstack(  # [2, B]: once round the unit square
    [
        [_ALONG, 0 * _ALONG],
        [1 + 0 * _ALONG, _ALONG],
        [1 - _ALONG, 1 + 0 * _ALONG],
        [0 * _ALONG, 1 - _ALONG],
    ]
)
# A pinhole trains faster, so it stands in for a fisheye if it keeps this much...
_LEAST_AREA = 0.85  # ...of the photo,
_LEAST_ZOOM = 0.8  # ...and of the resolution at its centre.


class Ideal(NamedTuple):
    """The lens that a photo is resampled to. It has the same size and principal point."""

    fisheye: bool
    zoom: float  # the factor on the focal length that gives the widest view inside the photo


@dataclass(frozen=True)
class Lens:
    """Intrinsics are in units of the photo's width and height, so they suit any resolution."""

    model: str
    fx: float
    fy: float
    cx: float
    cy: float
    coefficients: tuple[tuple[str, float], ...]

    @classmethod
    def of(cls, intrinsics: ColmapCamera) -> Self:
        params, sides = intrinsics.named(), {"x": intrinsics.width, "y": intrinsics.height}
        fx, fy, cx, cy = (params.pop(key) / sides[key[1]] for key in ("fx", "fy", "cx", "cy"))
        return cls(intrinsics.model, fx, fy, cx, cy, tuple(params.items()))

    @property
    def distorts(self) -> bool:
        return DISTORTIONS[self.model] is not opencv or any(k for _, k in self.coefficients)

    def project(self, x: Array, y: Array) -> Plane:
        """Where the ray (x, y, 1) lands on the photo, from 0 to 1 on each axis; NaN if nowhere."""
        with np.errstate(all="ignore"):
            u, v = DISTORTIONS[self.model](x, y, **dict(self.coefficients))
            return self.fx * u + self.cx, self.fy * v + self.cy

    @cached_property
    def ideal(self) -> Ideal | None:
        """None if no view fits inside the photo, as when the coefficients are garbage."""
        if not self.distorts:
            return Ideal(False, 1.0)
        pinhole = self._widest(fisheye=False)
        if DISTORTIONS[self.model] is opencv:
            return pinhole
        if pinhole and pinhole.zoom >= _LEAST_ZOOM and self._area(pinhole) >= _LEAST_AREA:
            return pinhole
        fisheye = self._widest(fisheye=True)
        return max(filter(None, [pinhole, fisheye]), key=self._area, default=None)

    def camera(self, viewmat: Tensor, width: int, height: int) -> Camera:
        """The ideal camera, at a size in pixels."""
        assert self.ideal is not None
        fx, fy = self.fx * self.ideal.zoom * width, self.fy * self.ideal.zoom * height
        rows = [[fx, 0, self.cx * width], [0, fy, self.cy * height], [0, 0, 1]]
        K = torch.tensor(rows, dtype=torch.float32)
        return Camera(viewmat, K, width, height, self.ideal.fisheye)

    def undistort(self, pixels: Pixels, camera: Camera) -> Pixels:
        """Resample pixels [h, w, C] taken through this lens as `camera` would see them."""
        pixels = sampled(pixels, _sampling_grid(self, *_intrinsics(camera)))
        return pixels * within_reach(camera) if camera.fisheye else pixels

    def _widest(self, *, fisheye: bool) -> Ideal | None:
        # Far from the axis a polynomial folds back onto the photo. So widen the view from the
        # narrowest, and stop once its border leaves the photo or no longer moves outwards.
        def fitting(zooms: Array) -> int:
            u, v = self._border(fisheye, zooms)
            radius = np.hypot(u - self.cx, v - self.cy)
            growth = radius[1:] - radius[:-1]  # zero, but for rounding, at a fisheye's reach
            fits = np.asarray(((u >= 0) & (u <= 1) & (v >= 0) & (v <= 1)).all(axis=1))
            fits[1:] &= (growth > -1e-9).all(axis=1) & (growth > 1e-9).any(axis=1)
            return int(fits.cumprod().sum())

        with np.errstate(all="ignore"):
            if not (strides := fitting(_ZOOMS[::_STRIDE])):
                return None
            zooms = _ZOOMS[max(strides - 2, 0) * _STRIDE : strides * _STRIDE + 1]
            return Ideal(fisheye, float(zooms[fitting(zooms) - 1]))

    def _border(self, fisheye: bool, zooms: Array) -> Plane:
        """The outline [zoom, B] on the photo of each ideal view."""
        x = (_BORDER[0] - self.cx) / (self.fx * zooms[:, None])
        y = (_BORDER[1] - self.cy) / (self.fy * zooms[:, None])
        return self.project(*(_slopes(x, y) if fisheye else (x, y)))

    def _area(self, ideal: Ideal) -> float:
        """The share of the photo that an ideal view keeps, by the shoelace formula."""
        (u,), (v,) = self._border(ideal.fisheye, np.array([ideal.zoom]))
        return abs(float(u @ np.roll(v, 1) - v @ np.roll(u, 1))) / 2


def sampled(pixels: Pixels, grid: Tensor) -> Pixels:
    """Pixels [h, w, C] at the places in `grid` [H, W, 2], which go from -1 to 1 edge to edge."""
    # NumPy does all but the sampling, which is serial for one picture. Photos are decoded in
    # the background, where torch would start a second team of threads against training's.
    planes = torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))
    # Bicubic, as bilinear would blur by an amount that varies across the picture.
    planes = grid_sample(planes[None], grid[None], "bicubic", "border", align_corners=False)[0]
    return np.stack(list(planes.numpy().round().clip(0, 255).astype(np.uint8)), axis=-1)


def _intrinsics(camera: Camera) -> tuple[tuple[float, ...], int, int, bool]:
    (fx, _, cx), (_, fy, cy), _ = camera.K.tolist()
    return (fx, fy, cx, cy), camera.width, camera.height, camera.fisheye


def _pixel_plane(intrinsics: tuple[float, ...], width: int, height: int) -> Plane:
    """The pixels' centres in focal lengths from the principal point, [1, width] and [height, 1]."""
    fx, fy, cx, cy = intrinsics
    x = (np.arange(width, dtype=np.float32) + 0.5 - cx) / fx
    y = (np.arange(height, dtype=np.float32) + 0.5 - cy) / fy
    return x[None], y[:, None]


def _slopes(x: Array, y: Array) -> Plane:
    """The rays (x, y, 1) through points of an ideal fisheye's picture, held within its reach."""
    angle = np.hypot(x, y) + 1e-12
    gain = np.tan(angle.clip(0, FISHEYE_REACH)) / angle
    return gain * x, gain * y


@lru_cache(maxsize=1)  # most captures have one camera
def _sampling_grid(
    lens: Lens, intrinsics: tuple[float, ...], width: int, height: int, fisheye: bool
) -> Tensor:
    x, y = _pixel_plane(intrinsics, width, height)
    grid = np.stack(lens.project(*(_slopes(x, y) if fisheye else (x, y))), axis=-1)
    return torch.from_numpy(np.nan_to_num(grid * 2 - 1))
