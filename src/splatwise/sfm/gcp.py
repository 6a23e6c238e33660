"""OpenDroneMap's `gcp_list.txt`: ground control points (GCP), and where the photos show them."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from pyproj import CRS

from splatwise.core.errors import InputError
from splatwise.core.splats import Vector
from splatwise.sfm.crs import parse_crs

_MOST_BYTES = 1 << 22
_COLUMNS = "x y z pixel_x pixel_y photo [label]"
_WORD = re.compile(r'"([^"]*)"|(\S+)')


class Sighting(NamedTuple):
    line: int
    place: Vector  # in the file's coordinate system
    pixel: tuple[float, float]
    words: list[str]  # the photo's name, which may have spaces, and then any label and remarks


def read_gcp(path: Path) -> tuple[CRS, list[Sighting]]:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise InputError("it is too long to be a list of control points")
        lines = enumerate(map(str.strip, data.decode("utf-8-sig").splitlines()), 1)
        rows = [(number, line) for number, line in lines if line and not line.startswith("#")]
        if len(rows) < 2:
            raise InputError(f"expected a coordinate system, and then lines of: {_COLUMNS}")
        return _system(*rows[0]), [_sighting(*row) for row in rows[1:]]
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: it is not UTF-8 text; save it as that") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _system(number: int, line: str) -> CRS:
    try:
        return parse_crs(" ".join(line.strip('"').split()))
    except InputError as error:
        raise InputError(f"line {number}: {error}") from error


def _sighting(number: int, line: str) -> Sighting:
    words = [quoted or bare for quoted, bare in _WORD.findall(line)]
    if len(words) < 6:
        raise InputError(f"line {number} is not `{_COLUMNS}`, with spaces or tabs between them")
    x, y, z, column, row = (_number(number, word) for word in words[:5])
    return Sighting(number, (x, y, z), (column, row), words[5:])


def _number(line: int, word: str) -> float:
    try:
        if math.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    raise InputError(f"line {line}: {word!r:.40} is not a number, such as 1234.5")
