"""The surface as seen from straight above: its heights and its colours, a tile at a time."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import interpolate

from splatwise.backends.cpu.fusion import DepthView, paint_points
from splatwise.core.camera import NEAR_PLANE, Camera
from splatwise.core.errors import InputError
from splatwise.core.placement import levelled
from splatwise.surfaces.grid import Grid
from splatwise.surfaces.painting import colors_of
from splatwise.surfaces.scan import Scan
from splatwise.surfaces.stereo import Witness, best_steps, median, texture_of
from splatwise.surfaces.volume import agreed

_VIEWS = 2  # that must show the ground; one alone says nothing of its height
_CELL = 32  # pixels: how near two photos' samples must be to agree
_TOLERANCE = 48  # pixels, between the surface from above and that in a photo
_SURE_TOLERANCE = 12  # likewise; photos that come this close give the colour alone
_STEREO_CELL, _STEREO_STEP = 2, 3  # pixels: across, and up
_TIES, _FEWEST_TIES = 8, 500  # the nearest ones, and in all
_TIE_STRIDE, _TIE_SLACK = 4, 36  # cells between two lookups; pixels, as far as the sweep reaches
_MARGIN = 16  # cells round a tile, which its filters reach into
_CACHE_BYTES = 1 << 30


class Tile(NamedTuple):
    grid: Grid
    heights: NDArray[np.float32]  # [H, W], NaN where the photos do not settle it
    colors: NDArray[np.uint8]  # [H, W, 4], clear where too few photos show the ground


class _Photo(NamedTuple):
    seen: DepthView
    colors: Tensor
    texture: Tensor


class Terrain:
    """Its axes are east, north and up, and its places are relative to `origin`."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._axes = np.eye(3) if scan.crs else levelled(scan.up).rotation  # as rows
        self.origin = self._axes @ scan.origin
        axes, cell = torch.from_numpy(self._axes).float(), _CELL * scan.pixel
        samples = [points @ axes.T for points in scan.samples()]
        if not len(shared := agreed([points / cell for points in samples], _VIEWS).numpy()):
            raise InputError(f"no ground is shown by {_VIEWS} photos, so there is nothing to map")
        self.low, self.high = cell * shared.min(axis=0) - cell, cell * shared.max(axis=0) + cell
        self._footprints = {
            index: (points.amin(0).numpy() - cell, points.amax(0).numpy() + cell)
            for index, points in enumerate(samples)
            if len(points)
        }
        self._ties = (scan.tie_points @ axes.T).numpy()
        self._tie_tree = KDTree(self._ties[:, :2])
        pixels = max(view.camera.width * view.camera.height for view in scan.views)
        self._photo = lru_cache(max(_CACHE_BYTES // (11 * pixels), 1))(self._prepared)

    def samples_across(self, resolution: float) -> int:
        """How many a pixel is the mean of, each way. Larger ones would be smoothed too widely."""
        return max(int(resolution / (_STEREO_CELL * self._scan.pixel) + 0.5), 1)

    def tile(self, grid: Grid) -> Tile:
        if (factor := self.samples_across(grid.resolution)) == 1:
            return self._sampled(grid)
        _, heights, colors = self._sampled(grid.finer(factor))
        known = np.isfinite(heights)
        planes = np.dstack([np.where(known, heights, 0), known, colors])
        means = planes.reshape(grid.height, factor, grid.width, factor, -1).mean(axis=(1, 3))
        heights = means[..., 0] / np.where(means[..., 1] >= 0.5, means[..., 1], np.nan)
        shown = means[..., 5:] / 255
        colors = means[..., 2:] / np.where(shown >= 0.5, shown, np.inf)
        return Tile(grid, heights.astype(np.float32), colors.round().astype(np.uint8))

    def _sampled(self, grid: Grid) -> Tile:
        heights, trusted = self._heights(grid)
        points, views = self._in_world(grid, heights), self._views_of(grid)
        sums, sure = (self._painted(points, views, x) for x in (_TOLERANCE, _SURE_TOLERANCE))
        colors = colors_of(sure.where(sure[:, 4:] > 0, sums)).reshape(*heights.shape, 3)
        shown = sums[:, 4].view(heights.shape) >= _VIEWS
        rgba = np.dstack([colors, np.full(heights.shape, 255, np.uint8)]) * shown.numpy()[..., None]
        return Tile(grid, heights.where(shown & trusted, torch.nan).numpy(), rgba)

    def _heights(self, grid: Grid) -> tuple[Tensor, Tensor]:
        """The model's, smoothed and then corrected by the photos; and where to trust them."""
        pixel = self._scan.pixel
        factor = 2 ** max(round(math.log2(_STEREO_CELL * pixel / grid.resolution)), 0)
        cells = grid.coarser(factor, _MARGIN)
        heights = median(self._from_above(cells), 7, stride=2)
        points = self._in_world(cells, heights)
        step = _STEREO_STEP * pixel * points.new_tensor(self._axes[2])
        witnesses = (self._witness(index, points) for index in self._views_of(cells))
        steps = best_steps(points, step, witnesses)
        heights = median(heights + _STEREO_STEP * pixel * steps.nan_to_num(), 5, stride=2)
        matched = median(steps.isfinite().float(), 5, stride=2) > 0
        planes = torch.stack([heights, matched | self._near_ties(cells, heights)])
        fine = interpolate(planes[None], scale_factor=factor, mode="bilinear")[0]
        fine = fine[:, _MARGIN * factor :, _MARGIN * factor :][:, : grid.height, : grid.width]
        return fine[0], fine[1] > 0.5

    def _near_ties(self, grid: Grid, heights: Tensor) -> Tensor:
        """Where heights are like those of the nearest tie points, if there are any to ask.

        Over a blank field a model can float by metres, and still draw every photo well.
        """
        if len(self._ties) < _FEWEST_TIES:
            return torch.ones_like(heights, dtype=torch.bool)
        places = np.dstack(grid.centres())[::_TIE_STRIDE, ::_TIE_STRIDE]
        around = torch.from_numpy(self._ties[self._tie_tree.query(places, _TIES)[1], 2])
        bounds = torch.stack(around.aminmax(dim=2))[None]
        low, high = interpolate(bounds, heights.shape, mode="bilinear")[0]
        return (heights - heights.clamp(low, high)).abs() < _TIE_SLACK * self._scan.pixel

    def _witness(self, index: int, points: Tensor) -> Witness:
        shows = self._painted(points, [index], _TOLERANCE)[:, 4].view(points.shape[:2]) > 0
        return Witness(self._scan.views[index].camera, self._photo(index).texture, shows)

    def _painted(self, points: Tensor, views: list[int], tolerance: float) -> Tensor:
        """The sums of `paint_points`."""
        points, scan = points.view(-1, 3), self._scan
        normals = points.new_tensor(self._axes[2]).repeat(len(points), 1)
        sums = torch.zeros(len(points), 5)
        lengths = {"tolerance": tolerance * scan.pixel, "usual_distance": scan.distance}
        for seen, colors, _ in map(self._photo, views):
            paint_points(seen, colors, points, normals, sums, **lengths)
        return sums

    def _from_above(self, grid: Grid) -> Tensor:
        """The model's heights. What floats above all that the photos agree on is left out."""
        top = self.high[2] + NEAR_PLANE * self._scan.scale
        viewmat = np.diag([1.0, -1, -1, 1])
        viewmat[:3] = viewmat[:3, :3] @ np.column_stack(
            [self._axes, [-grid.west, -grid.north, -top]]
        )
        K = torch.tensor([1 / grid.resolution, 1 / grid.resolution, 1]).diag()
        camera = Camera(
            torch.from_numpy(viewmat).float(), K, grid.width, grid.height, model="ortho"
        )
        return (float(top) - self._scan.caster.depths(camera)).nan_to_num(neginf=torch.nan)

    def _in_world(self, grid: Grid, heights: Tensor) -> Tensor:
        """[H, W, 3]"""
        places = np.dstack([*grid.centres(), heights.numpy()])
        return torch.from_numpy(np.einsum("hwi,ij->hwj", places, self._axes)).float()

    def _views_of(self, grid: Grid) -> list[int]:
        first, last = (grid.west, grid.south), (grid.east, grid.north)
        return [
            index
            for index, (low, high) in self._footprints.items()
            if (low[:2] < last).all() and (high[:2] > first).all()
        ]

    def _prepared(self, index: int) -> _Photo:
        seen = self._scan.depth_view(view := self._scan.views[index])
        colors = self._scan.photo(view, seen.depths)
        return _Photo(seen, colors, texture_of(colors, seen.depths.isfinite()))
