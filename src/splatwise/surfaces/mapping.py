"""A whole map: its grid, its tiles and its report."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from splatwise.core.errors import InputError
from splatwise.core.progress import each
from splatwise.sfm.report import read_report
from splatwise.surfaces.grid import Grid
from splatwise.surfaces.map_files import ELEVATION, ORTHO, POINTS, writing
from splatwise.surfaces.map_report import PREVIEW, REPORT, report_text, write_preview
from splatwise.surfaces.scan import Scan
from splatwise.surfaces.terrain import Terrain

# GIS programs leave statistics and overviews beside a GeoTIFF, which would not fit a new one.
FILES = (ORTHO, ELEVATION, POINTS, PREVIEW, REPORT, f"{ORTHO}.*", f"{ELEVATION}.*")

_TILE = 1024  # pixels
_FINEST, _COARSEST = 0.25, 100  # times the photos' own ground resolution


def write_map(
    folder: Path, scan: Scan, resolution: float | None, capture: Path | None
) -> dict[str, Any]:
    """`capture` is the folder that may hold the report on the poses."""
    resolution = resolution or float(f"{scan.pixel:.2g}")
    if not _FINEST <= resolution / scan.pixel <= _COARSEST:
        raise InputError(
            f"resolution must be from {_FINEST * scan.pixel:.2g} to {_COARSEST * scan.pixel:.2g}, "
            f"as a pixel of the photos covers {scan.pixel:.2g} of the ground"
        )
    if not scan.crs:
        warnings.warn(
            "the model has no coordinate system, so the map is in its own units, as seen along its "
            "up, with no true north; photos with GPS, or --gcp, give it one",
            stacklevel=3,
        )
    terrain = Terrain(scan)
    grid, known = Grid.over(terrain.low, terrain.high, resolution, terrain.origin), 0
    side = _TILE // terrain.samples_across(resolution)
    with writing(folder, grid, terrain.origin, scan.crs) as write:
        for column, row, part in each("Mapping", list(grid.tiles(side))):
            write(column, row, tile := terrain.tile(part))
            known += int(np.count_nonzero(tile.colors[..., 3]))
    if not known:
        raise InputError(f"the photos cover no pixel of {resolution:g}: take a finer resolution")

    corners = np.array([[grid.west, grid.south], [grid.east, grid.north]]) + terrain.origin[:2]
    facts: dict[str, Any] = {"crs": scan.crs, "resolution": resolution}
    facts |= {"width": grid.width, "height": grid.height}
    facts |= {"area": known * resolution**2, "bounds": tuple(corners.ravel().tolist())}
    poses = read_report(capture) if capture and scan.crs else {}
    text = report_text(facts, poses if poses.get("crs") == scan.crs else {})
    (folder / REPORT).write_text(text, encoding="utf-8")
    write_preview(folder, facts)
    return facts
