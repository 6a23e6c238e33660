"""The picture of a report: the cameras from above, and each photo's errors."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from splatwise.core.similarity import Array
from splatwise.sfm.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE, _ORANGE, _RED, _GREEN, _GREY = "#1f63b5", "#e8912d", "#d1342b", "#1b8a5a", "#c4c4c4"
_STYLE = {
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "text.parse_math": False,
    "legend.fontsize": "small",
}
_MOST_POINTS, _MOST_LABELS = 5000, 30


def draw_report(path: Path, report: Report, points: Array) -> None:
    """`points` [P, 3] are the model's."""
    # A notebook exports its own back end, and matplotlib does not import where that is missing.
    os.environ["MPLBACKEND"] = "agg"
    from matplotlib import style
    from matplotlib.figure import Figure

    charts = {"photos": _reprojection, "gps": _gps, "control": _control}
    charts = {name: chart for name, chart in charts.items() if name in report}
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a label may be in any script
        figure = Figure((12, 6.4), layout="constrained")
        panels = figure.subplot_mosaic([["map", name] for name in charts], width_ratios=[6, 5])
        _map(panels["map"], report, points[:: len(points) // _MOST_POINTS + 1])
        for name, chart in charts.items():
            chart(panels[name], report)
        figure.savefig(path, format="png")


def _map(panel: "Axes", report: Report, points: Array) -> None:
    across = np.array(report["from_above"])[:2]

    def flat(rows: Sequence[Report], key: str) -> Array:
        """[2, N], of the rows that have the key."""
        vectors = np.array([row[key] for row in rows if key in row], np.float64).reshape(-1, 3)
        return np.asarray(across @ np.nan_to_num(vectors).T)

    photos, marks = report["photos"], report.get("control", {}).get("points", [])
    eyes, ground = flat(photos, "position"), across @ points.T
    panel.plot(*ground, ".", color=_GREY, markersize=1.5, zorder=0)
    ahead = flat(photos, "forward")
    panel.quiver(*eyes, *ahead, color=_BLUE, scale=25, width=0.002, headwidth=1, minlength=0)
    lost = flat([photo for photo in photos if not photo["posed"]], "gps")
    for places, marker, color, label in [
        (flat([photo for photo in photos if photo["posed"]], "gps"), "+", _ORANGE, "GPS"),
        (eyes, ".", _BLUE, "camera"),
        (lost, "x", _RED, "left out"),
        (flat(marks, "position"), "^", _GREEN, "control point"),
    ]:
        if places.size:
            panel.plot(*places, marker, color=color, label=label)
    for mark, (x, y) in zip(marks[:_MOST_LABELS], flat(marks, "position").T, strict=False):
        panel.annotate(mark["label"], (x, y), (5, 4), textcoords="offset points", color=_GREEN)

    # A wild fix or a far point must not shrink the rest to a dot.
    shown = np.hstack([eyes, np.quantile(ground, [0.05, 0.95], axis=1).T if len(points) else eyes])
    middle, half = (shown.min(axis=1) + shown.max(axis=1)) / 2, 0.6 * np.ptp(shown, axis=1).max()
    panel.set(xlim=middle[0] + half * np.array([-1, 1]), ylim=middle[1] + half * np.array([-1, 1]))
    panel.set(aspect="equal", title="{posed} of {of} photos posed, from above".format_map(report))
    if report["crs"]:
        east, north, _ = report["origin"]
        panel.set_xlabel(f"metres east of {east:.0f}, in {report['crs']:.40}")
        panel.set_ylabel(f"metres north of {north:.0f}")
    else:
        panel.set(xticks=[], yticks=[], xlabel="the scale and north are arbitrary")
    panel.legend(loc="upper right")


def _reprojection(panel: "Axes", report: Report) -> None:
    photos = report["photos"]
    errors = [photo.get("reprojection_error_px") or 0 for photo in photos]
    panel.stairs(errors, np.arange(len(photos) + 1) + 0.5, color=_BLUE, fill=True)
    if lost := [k for k, photo in enumerate(photos, 1) if not photo["posed"]]:
        panel.plot(lost, [0] * len(lost), "x", color=_RED, clip_on=False, label="left out")
        panel.legend(loc="upper right")
    title = "Reprojection error: {reprojection_error_px:.2f} px".format_map(report)
    panel.set(title=title, xlabel="photo, in order of name", ylabel="pixels")
    panel.set(xlim=(0.5, len(photos) + 0.5), ylim=(0, 1.3 * max(errors) or 1))


def _gps(panel: "Axes", report: Report) -> None:
    photos, unused = report["photos"], {*report["gps"]["left_out"]}
    rows = [None if x["name"] in unused else x.get("gps_residual_m") for x in photos]
    x, y, z = np.array([row or [None] * 3 for row in rows], np.float64).T
    numbers = np.arange(len(photos)) + 1
    panel.plot(numbers, np.hypot(x, y), ".-", color=_BLUE, linewidth=0.7, label="across")
    panel.plot(numbers, z, ".-", color=_ORANGE, linewidth=0.7, label="height")
    if wrong := [k for k, photo in enumerate(photos, 1) if photo["name"] in unused]:
        panel.plot(wrong, [0] * len(wrong), "x", color=_RED, label="bad fix")
    panel.set(title=_titled("GPS", report["gps"]), ylabel="metres", xlim=(0.5, len(photos) + 0.5))
    panel.legend(loc="upper right", ncols=3)
    panel.margins(y=0.3)


def _control(panel: "Axes", report: Report) -> None:
    marks = report["control"]["points"]
    rows = [
        mark["residual_m"] if mark["used"] and "residual_m" in mark else [0] * 3 for mark in marks
    ]
    (x, y, z), at = np.transpose(rows), np.arange(len(marks))
    panel.bar(at - 0.15, np.hypot(x, y), 0.3, color=_BLUE, label="across")
    panel.bar(at + 0.15, z, 0.3, color=_ORANGE, label="height")
    if unused := [k for k, mark in enumerate(marks) if not mark["used"]]:
        panel.plot(unused, [0] * len(unused), "x", color=_RED, label="left out")
    if len(marks) <= _MOST_LABELS:
        panel.set_xticks(at, [mark["label"][:12] for mark in marks])
    panel.set(title=_titled("Control", report["control"]), ylabel="metres")
    panel.legend(loc="upper right", ncols=3)
    panel.margins(y=0.3)


def _titled(what: str, fit: Report) -> str:
    rms = ": {horizontal_rms_m:.3f} m across, {vertical_rms_m:.3f} m in height (RMS)"
    return f"{what} residuals" + (rms.format_map(fit) if "vertical_rms_m" in fit else "")
