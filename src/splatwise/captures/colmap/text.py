"""cameras.txt, images.txt and points3D.txt."""

import math
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from splatwise.captures.colmap.model import ColmapCamera, ColmapImage
from splatwise.core.errors import InputError

_Record = TypeVar("_Record")
_STATED_COUNT = re.compile(r"# Number of \w+: (\d+)")
_WINDOWS_NAN = re.compile(r"[-+]?(nan\(\w*\)|1\.#[A-Z]+0*)", re.IGNORECASE)  # -nan(ind), 1.#QNAN


def read_cameras(path: Path) -> dict[int, ColmapCamera]:
    def parse(line: str) -> tuple[int, ColmapCamera]:
        camera_id, model, width, height, *params = _fields(line, "ID MODEL WIDTH HEIGHT PARAMS")
        return int(camera_id), ColmapCamera(model.upper(), int(width), int(height), _floats(params))

    return dict(_records(path, parse))


def read_images(path: Path) -> list[ColmapImage]:
    def parse(line: str) -> ColmapImage | None:
        # Each image is followed by a line of (X, Y, POINT3D_ID) triples. That is known by its
        # content rather than its place, because scripts and editors drop it when it is blank.
        fields = line.split()
        if len(fields) % 3 == 0 and fields[-1].lstrip("-").isdigit():
            return None
        image_id, *pose, camera_id = _fields(line, "ID QW QX QY QZ TX TY TZ CAMERA_ID NAME")[:9]
        int(image_id)  # only a check: a truncated line of triples has a fraction here
        name = line.split(maxsplit=9)[9]  # it may hold spaces
        return ColmapImage(name, int(camera_id), _floats(pose[:4]), _floats(pose[4:]))

    return _records(path, parse)


def read_points(path: Path) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    """Positions and colours, each [P, 3]."""

    def parse(line: str) -> tuple[float, ...]:
        point = _floats(_fields(line, "ID X Y Z R G B ERROR")[1:7])
        if not all(0 <= channel <= 255 for channel in point[3:]):
            raise ValueError("colours must be from 0 to 255")
        return point

    table = np.array(_records(path, parse), np.float64).reshape(-1, 6)
    return table[:, :3], table[:, 3:].astype(np.uint8)


def _fields(line: str, layout: str) -> list[str]:
    fields = line.split()
    if len(fields) <= layout.count(" "):
        raise ValueError(f"expected {layout} separated by spaces, but found {line[:80]!r}")
    return fields


def _floats(fields: list[str]) -> tuple[float, ...]:
    try:
        return tuple(map(float, fields))
    except ValueError:
        return tuple(math.nan if _WINDOWS_NAN.fullmatch(x) else float(x) for x in fields)


def _records(path: Path, parse: Callable[[str], _Record | None]) -> list[_Record]:
    """What `parse` makes of each line that is neither blank nor a comment."""
    records: list[_Record] = []
    stated, raw = 0, ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, raw in enumerate(file, 1):
            line = raw.strip()
            try:
                if "\0" in line:
                    raise ValueError("this is not UTF-8 text")
                if match := _STATED_COUNT.match(line):
                    stated = int(match[1])
                elif line and not line.startswith("#") and (record := parse(line)) is not None:
                    records.append(record)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from error
    if len(records) < stated:
        shortfall = f"its header lists {stated:,} records, but it holds {len(records):,}"
        if not raw.endswith("\n"):
            raise InputError(f"{path} is truncated: {shortfall}")
        warnings.warn(f"{path}: {shortfall}", stacklevel=2)  # whole lines: perhaps removed by hand
    return records
