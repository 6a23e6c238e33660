"""A folder of depth maps, as inverse depths in a capture's own units."""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from statistics import median_low
from typing import Literal

import numpy as np
from PIL import Image
from torch import Tensor

from splatwise.captures import View
from splatwise.captures.companions import check_proportions, find_companions
from splatwise.captures.folders import examples
from splatwise.captures.photos import bounded
from splatwise.core.errors import InputError
from splatwise.priors.alignment import Fit, Samples, fit
from splatwise.priors.maps import SUFFIXES, Map, read_map

Kind = Literal["metric", "relative"]

_SIDE = 640  # pixels; the longer side that a map is kept at
_KEPT = 128  # maps
_MOST_POINTS = 100_000
_TRIAL_VIEWS = 8
_SAME_UNIT = 0.2  # how far a metric map's scale may be from the usual one
_SENSOR_ERROR = 0.02  # of the depth; assumed where there are no points to measure it by


class Priors:
    """`fits` has the views whose maps are used. Those of the others did not match the points."""

    def __init__(
        self, folder: Path, views: Sequence[View], points: Tensor, kind: Kind | Literal["auto"]
    ) -> None:
        if any(view.camera.fisheye for view in views):
            raise InputError("depth maps cannot be used with a wide fisheye lens")
        self.files = find_companions(folder, views, "depth map", SUFFIXES)
        self._points = points[:: len(points) // _MOST_POINTS + 1].double().numpy()
        self._values = lru_cache(_KEPT)(self._read)
        if not len(points) and kind != "metric":
            raise InputError(
                f"the capture has no points to fit the maps in {folder} to; if they are depths in "
                "its units, set depth_kind to metric, or else solve its photos by `splatwise poses`"
            )
        self.kind = self._likelier_kind(folder) if kind == "auto" else kind
        self.fits = self._fits(list(self.files), self.kind)
        if self.kind == "metric":
            self.fits = self._in_one_unit(folder)
        elif not self.fits:
            raise InputError(f"no map in {folder} matches the capture's points as inverse depth")
        if left_out := [view.name for view in views if view not in self.fits]:
            warnings.warn(
                f"{len(left_out)} of {len(views)} photos train without depth, as {folder} has no "
                f"map for them that matches the capture's points: {examples(left_out)}",
                stacklevel=1,
            )

    def inverse_depth(self, view: View, size: tuple[int, int]) -> Map:
        """[height, width] along the camera's axis. Zero is infinitely far, and NaN unknown."""
        line = self.fits[view]
        warp = np.asarray(Image.fromarray(line.warp).resize(size, Image.Resampling.BILINEAR))
        values = _nearest(self._inverse_depth(view, self.kind), size)
        inverse_depth: Map = (values - line.offset) / (line.gain * warp)
        return inverse_depth.clip(min=0)

    def _read(self, view: View) -> Map:
        values = read_map(self.files[view])
        check_proportions(self.files[view], values.shape[::-1], view, "depth map")
        return _rectified(values, view.resized(*map_size(view)))

    def _inverse_depth(self, view: View, kind: Kind) -> Map:
        """Whatever is linear in inverse depth. A depth camera marks a gap with zero."""
        values = self._values(view)
        if kind == "relative":
            return np.where(np.isfinite(values), values, np.nan)
        return np.reciprocal(np.where(values > np.finfo(np.float32).tiny, values, np.nan))

    def _fits(self, views: Sequence[View], kind: Kind) -> dict[View, Fit]:
        lines = {view: fit(self._samples(view, kind), offset=kind == "relative") for view in views}
        return {view: line for view, line in lines.items() if line}

    def _samples(self, view: View, kind: Kind) -> Samples:
        values = self._inverse_depth(view, kind)
        return Samples.of(values, view.camera.resized(*values.shape[::-1]), self._points)

    def _likelier_kind(self, folder: Path) -> Kind:
        views = list(self.files)[:: -(-len(self.files) // _TRIAL_VIEWS)]
        metric, relative = (_support(self._fits(views, kind)) for kind in ("metric", "relative"))
        if not metric and not relative:
            raise InputError(
                f"the maps in {folder} match the capture's points neither as depths nor as inverse "
                "depths; if they are depths in the capture's units, set depth_kind to metric"
            )
        return "metric" if metric >= relative else "relative"

    def _in_one_unit(self, folder: Path) -> dict[View, Fit]:
        """Solved poses have a scale of their own, but it is the same for every photo."""
        if not self.fits:
            warnings.warn(
                f"the capture's points give no scale for {folder}; taking its depths to be in the "
                "capture's units, or in thousandths of them where they are integers",
                stacklevel=1,
            )
        votes = [line.gain for line in self.fits.values() for _ in range(line.agreeing)]
        gain = median_low(votes or [1.0])
        error = float(np.median([line.error for line in self.fits.values()] or [_SENSOR_ERROR]))
        fits = {}
        for view in self.files:
            inverse_depth, own = self._inverse_depth(view, "metric"), self.fits.get(view)
            if own:
                sound = abs(own.gain / gain - 1) < _SAME_UNIT
            else:  # a map that too few points can speak against is where it helps most
                sound = not self.fits or not self._samples(view, "metric").suffice
            if sound and (known := inverse_depth[inverse_depth > 0]).size:
                typical = gain / float(np.median(known))
                fits[view] = Fit(gain, 0.0, typical, 0, own.error if own else error)
        if not fits:
            raise InputError(f"the maps in {folder} hold no positive depths in any one unit")
        return fits


def map_size(view: View) -> tuple[int, int]:
    """The width and height that a view's map is kept at."""
    return size_within(view, _SIDE)


def size_within(view: View, side: int) -> tuple[int, int]:
    return bounded((view.camera.width, view.camera.height), side)


def _support(fits: Mapping[View, Fit]) -> int:
    return sum(line.agreeing for line in fits.values())


def _rectified(values: Map, view: View) -> Map:
    camera = view.camera
    if view.lens is None:
        return _nearest(values, (camera.width, camera.height))
    (fx, _, cx), (_, fy, cy), _ = camera.K.tolist()
    x, y = (np.arange(camera.width) + 0.5 - cx) / fx, (np.arange(camera.height) + 0.5 - cy) / fy
    return _at(values, *view.lens.project(x[None], y[:, None]))


def _nearest(values: Map, size: tuple[int, int]) -> Map:
    u, v = ((np.arange(side) + 0.5) / side for side in size)
    return _at(values, u[None], v[:, None])


def _at(values: Map, u: np.ndarray, v: np.ndarray) -> Map:
    """Never interpolated: between a near depth and a far one there is no surface."""
    height, width = values.shape
    row, column = (v * height).astype(int), (u * width).astype(int)
    picked: Map = values[row.clip(0, height - 1), column.clip(0, width - 1)]
    return picked
