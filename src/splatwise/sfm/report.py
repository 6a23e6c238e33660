"""Telling the user how posing went, from the solver's report."""

import json
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from splatwise.core.output import POSES_REPORT

Report = dict[str, Any]

_WHY = ". Likely cause: {cause}. What to do: {try}."


def read_report(folder: Path) -> Report:
    """Empty if there is none to read, as beside poses that an earlier release solved."""
    with suppress(OSError, ValueError):
        if isinstance(report := json.loads((folder / POSES_REPORT).read_bytes()), dict):
            return report
    return {}


def narrowed(report: Report, names: Sequence[str]) -> Report:
    """Without the frames that were only tried, which are not among `names`."""
    kept = {*names}
    lists = {key: [x for x in report[key] if x["name"] in kept] for key in ("left_out", "photos")}
    return report | lists | {"of": len(names)}


def losses(report: Report, left_out: Sequence[str]) -> list[str]:
    """A sentence for each cause, with all of its photos."""
    known = {entry["name"]: entry for entry in report.get("left_out", [])}
    groups = defaultdict(list)
    for name in left_out:
        why = _WHY.format_map(known[name]) if name in known else ""
        groups[why].append(name)
    return [
        f"{len(names)} photos could not be posed: {', '.join(names)}{why}"
        for why, names in groups.items()
    ]


def warn_of(report: Report, left_out: Sequence[str]) -> None:
    for message in [*losses(report, left_out), *report.get("remarks", [])]:
        warnings.warn(message, stacklevel=2)


def coordinates(report: Report) -> str | None:
    """What they are, and how well they fit, if they are not arbitrary."""
    if report.get("placed_by") == "gimbal":
        return "Levelled by the gimbal's angles, with z up. The scale and north are arbitrary."
    if not report.get("crs"):
        return None
    fit = report["gps" if report["placed_by"] == "GPS" else "control"]
    return (
        "In metres of {crs}, by {placed_by}: off by {horizontal_rms_m:.3f} m across and "
        "{vertical_rms_m:.3f} m in height (RMS)."
    ).format_map(report | fit)
