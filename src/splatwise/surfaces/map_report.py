"""What a person reads of a map: a preview picture and a short report."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from splatwise.surfaces.map_files import ELEVATION, NO_DATA, ORTHO, overview

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PREVIEW, REPORT = "preview.png", "report.txt"

_PANEL_PIXELS, _DPI = 900, 100
_DATUMS = {
    "GPS": (
        "that of the photos' own altitude tags, unconverted. EXIF defines those as above mean sea "
        "level, but a drone's may be above the ellipsoid, or off by tens of metres. Differences in "
        "height are not affected"
    ),
    "control points": "that of the control points' heights, unconverted",
}
_FITS = {"gps": ("GPS residuals", "photos"), "control": ("Control residuals", "points")}


def report_text(facts: Mapping[str, Any], poses: Mapping[str, Any]) -> str:
    """`poses` is the report on the capture's poses, if there is one and it holds for this map."""
    unit = "m" if facts["crs"] else "units"
    west, south, east, north = facts["bounds"]
    digits = max(-math.floor(math.log10(facts["resolution"])), 0)
    datum = _DATUMS.get(poses.get("placed_by", ""), "that of the model, which does not name it")
    lines = {
        "Coordinate system": facts["crs"] or "none: the model's own units, and no true north",
        "Area with data": f"{facts['area']:,.{max(2 * digits - 4, 0)}f} square {unit}",
        "Resolution": f"{facts['resolution']:g} {unit} a pixel",
        "Size": f"{facts['width']:,} x {facts['height']:,} pixels",
        "West to east": f"{west:.{digits}f} to {east:.{digits}f}",
        "South to north": f"{south:.{digits}f} to {north:.{digits}f}",
        "Height datum": datum if facts["crs"] else "none: along the model's up, from its zero",
    }
    for key, (name, things) in _FITS.items():
        if fit := poses.get(key):
            lines[name] = (
                "{horizontal_rms_m:.3f} m across and {vertical_rms_m:.3f} m in height (RMS), over "
                "{used} {things}"
            ).format(**fit, things=things)
    if facts["crs"] and not poses:
        lines["Residuals"] = "unknown, as the capture has no report on its poses"
    return "".join(f"{name}: {text}\n" for name, text in lines.items())


def write_preview(folder: Path, facts: Mapping[str, Any]) -> None:
    """The orthophoto beside the shaded relief, from the overviews of the GeoTIFFs in `folder`."""
    os.environ["MPLBACKEND"] = "agg"  # a notebook's own may be missing
    from matplotlib import colormaps, style
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LightSource, Normalize
    from matplotlib.figure import Figure

    west, south, east, north = facts["bounds"]
    unit, extent = "m" if facts["crs"] else "units", (0, east - west, 0, north - south)
    heights = overview(folder / ELEVATION, _PANEL_PIXELS)[..., 0].astype(float)
    known = heights != NO_DATA
    levels = Normalize(*np.quantile(heights[known] if known.any() else [0], [0.005, 0.995]))
    heights[~known], step = np.nan, extent[1] / heights.shape[1]
    tints = ScalarMappable(levels, colormaps["viridis"])
    slopes = np.nan_to_num(np.gradient(np.pad(heights, 1, "edge"), step))[:, 1:-1, 1:-1]
    normals = np.dstack([-slopes[1], slopes[0], np.ones_like(heights)])
    light = (normals @ LightSource(315, 45).direction / np.linalg.norm(normals, axis=2)).clip(0)
    relief = tints.to_rgba(heights)
    relief[..., :3] = (relief[..., :3] * (0.35 + 0.9 * light[..., None])).clip(0, 1)

    width, height = np.array(extent[1::2]) / max(extent) * _PANEL_PIXELS / _DPI
    with style.context("default"):
        figure = Figure((2 * max(width, 2) + 1.2, max(height, 2) + 0.6), _DPI, layout="constrained")
        pictures = {"Orthophoto": overview(folder / ORTHO, _PANEL_PIXELS), "Surface": relief}
        for panel, (title, picture) in zip(figure.subplots(1, 2), pictures.items(), strict=True):
            panel.imshow(picture, extent=extent)
            panel.set(title=title, xticks=[], yticks=[])
            _add_scale(panel, extent[1], unit)
            if facts["crs"]:
                _add_north(panel)
        figure.colorbar(tints, ax=panel, label=f"height in {unit}", shrink=0.6)
        figure.savefig(folder / PREVIEW)


def _add_scale(panel: "Axes", width: float, unit: str) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    decade = 10.0 ** math.floor(math.log10(width / 4))
    length = max(x * decade for x in (1, 2, 5) if x * decade <= width / 4)
    label = f"{length:g} {unit}"
    panel.add_artist(
        AnchoredSizeBar(panel.transData, length, label, "lower left", size_vertical=width / 200)
    )


def _add_north(panel: "Axes") -> None:
    panel.annotate(
        "N",
        (0.95, 0.98),
        (0, -42),
        "axes fraction",
        "offset points",
        arrowprops={"facecolor": "black", "edgecolor": "white", "width": 4, "headwidth": 12},
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        horizontalalignment="center",
        fontsize=12,
    )
