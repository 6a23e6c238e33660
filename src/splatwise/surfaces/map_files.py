"""A map's GeoTIFFs and point cloud, written a tile at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pyproj
import rasterio
from numpy.typing import NDArray
from rasterio.enums import Resampling
from rasterio.windows import Window

from splatwise.core.similarity import Array
from splatwise.surfaces.grid import Grid
from splatwise.surfaces.terrain import Tile

ORTHO, ELEVATION, POINTS = "ortho.tif", "elevation.tif", "points.laz"
NO_DATA = -9999.0

_BLOCK = 512  # pixels along the side of a GeoTIFF's own tiles
_POINT_EVERY = 2  # pixels, each way
_CACHE_MB = 256  # GDAL's


@contextmanager
def writing(
    folder: Path, grid: Grid, origin: Array, crs: str | None
) -> Iterator[Callable[[int, int, Tile], None]]:
    """Yield a function that takes a tile with its first column and row, and adds `origin`."""
    west, north = grid.west + origin[0], grid.north + origin[1]
    common = {
        **{"driver": "GTiff", "width": grid.width, "height": grid.height, "crs": crs},
        **{"tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK, "bigtiff": "if_safer"},
        **{"compress": "deflate", "zlevel": 2, "num_threads": "all_cpus"},
        "transform": rasterio.Affine(grid.resolution, 0, west, 0, -grid.resolution, north),
    }
    colors = {"count": 4, "dtype": "uint8", "photometric": "RGB", "alpha": "YES", "predictor": 2}
    heights = {"count": 1, "dtype": "float32", "nodata": NO_DATA, "predictor": 3}
    with (
        rasterio.Env(GDAL_CACHEMAX=_CACHE_MB << 20),
        rasterio.open(folder / ORTHO, "w", **common, **colors) as ortho,
        rasterio.open(folder / ELEVATION, "w", **common, **heights) as elevation,
        laspy.open(folder / POINTS, "w", header=_header(grid, origin, crs)) as cloud,
    ):

        def write(column: int, row: int, tile: Tile) -> None:
            window = Window(column, row, tile.grid.width, tile.grid.height)
            ortho.write(tile.colors.transpose(2, 0, 1), window=window)
            levels = np.nan_to_num(tile.heights + origin[2], nan=NO_DATA)
            elevation.write(levels.astype(np.float32), 1, window=window)
            cloud.write_points(_points(tile, origin, cloud.header))

        yield write
        halvings = max(int(np.log2(max(grid.width, grid.height) / 128)), 1)
        for file in (ortho, elevation):
            file.build_overviews([2 << level for level in range(halvings)], Resampling.average)


def overview(path: Path, longest: int) -> NDArray[Any]:
    """[H, W, bands] of a GeoTIFF, with at most so many pixels on its longer side."""
    with rasterio.open(path) as file:
        factor = min(longest / max(file.shape), 1)
        shape = [max(round(factor * side), 1) for side in file.shape]
        return np.asarray(file.read(out_shape=(file.count, *shape))).transpose(1, 2, 0)


def _header(grid: Grid, origin: Array, crs: str | None) -> laspy.LasHeader:
    header = laspy.LasHeader(version="1.4", point_format=7)
    header.offsets = origin + np.array([grid.west, grid.south, 0])
    header.scales = np.full(3, 10 ** np.floor(np.log10(grid.resolution / 10)))
    header.generating_software = "Splatwise"
    if crs:
        header.add_crs(pyproj.CRS.from_user_input(crs))
    return header


def _points(tile: Tile, origin: Array, header: laspy.LasHeader) -> laspy.ScaleAwarePointRecord:
    kept = np.zeros(tile.heights.shape, bool)
    kept[::_POINT_EVERY, ::_POINT_EVERY] = True
    kept &= np.isfinite(tile.heights)
    points = laspy.ScaleAwarePointRecord.zeros(int(kept.sum()), header=header)
    places = np.dstack([*tile.grid.centres(), tile.heights])[kept] + origin
    points.x, points.y, points.z = places.T
    points.red, points.green, points.blue = tile.colors[kept, :3].T.astype(np.uint16) * 257
    points.return_number[:] = points.number_of_returns[:] = 1
    return points
