"""What a photo's EXIF and XMP say of where and how it was taken."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL.ExifTags import GPS, IFD, Base

from splatwise.captures.photos import photo_size, photo_tags, photo_xmp
from splatwise.core.similarity import Array
from splatwise.core.unpacking import FormatError, decoding

_NAN = math.nan
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0, 5: 1e-3}  # in each of EXIF's units
_EARTH = 6_371_000  # metres


@dataclass(frozen=True)
class Telemetry:
    """What the photo does not say is NaN."""

    fix: tuple[float, float, float] = (_NAN, _NAN, _NAN)  # degrees east and north; metres up
    climb: float = _NAN  # metres above the take-off, by a drone's barometer
    up: tuple[float, float, float] = (_NAN, _NAN, _NAN)  # by its gimbal: right, down, forward
    focal: float = _NAN  # in lengths of the photo's longer side

    @property
    def has_fix(self) -> bool:
        return math.isfinite(self.fix[0])


def telemetry_of(photo: Path) -> Telemetry:
    tags, xmp = photo_tags(photo), photo_xmp(photo)
    gps: Mapping[int, Any] = {}
    exif: Mapping[int, Any] = {}
    with suppress(FormatError), decoding():  # damaged tags are no reason to lose the photo
        exif, gps = tags.get_ifd(IFD.Exif), tags.get_ifd(IFD.GPSInfo)
    climb = _in_xmp(xmp, b"RelativeAltitude")
    return Telemetry(_fix(gps), climb, _up(xmp), _focal(exif, photo_size(photo)))


def nearby_metres(photos: Sequence[Telemetry]) -> Array:
    """[N, 3] east, north and up from the middle fix: good enough to tell a direction by."""
    fixes = np.array([photo.fix for photo in photos])
    if any(photo.has_fix for photo in photos):
        middle = np.nanquantile(fixes[:, :2], 0.5, axis=0, method="lower")
        arcs = np.radians((fixes[:, :2] - middle + 180) % 360 - 180)
        fixes[:, :2] = _EARTH * arcs * [math.cos(math.radians(middle[1])), 1]
    return fixes


def _fix(gps: Mapping[int, Any]) -> tuple[float, float, float]:
    east = _degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef), "W")
    north = _degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef), "S")
    # A receiver with no fix writes zeros.
    if not (abs(east) <= 180 and abs(north) <= 90 and (east or north)):
        return _NAN, _NAN, _NAN
    below_the_sea = gps.get(GPS.GPSAltitudeRef) in (1, b"\1")
    return east, north, _number(gps.get(GPS.GPSAltitude)) * (-1 if below_the_sea else 1)


def _degrees(parts: Any, side: Any, negative: str) -> float:
    parts = parts if isinstance(parts, tuple) else (parts,)
    degrees = sum(_number(part) / 60.0**place for place, part in enumerate(parts[:3]))
    return -degrees if str(side).upper().startswith(negative) else degrees


def _up(xmp: bytes) -> tuple[float, float, float]:
    yaw, pitch, roll = (
        math.radians(_in_xmp(xmp, b"(?:Gimbal|Camera)%bDegree" % axis))
        for axis in (b"Yaw", b"Pitch", b"Roll")
    )
    roll = 0 if math.isnan(roll) else roll
    if math.isnan(pitch) or yaw == pitch == roll == 0:  # as some drones write whatever it does
        return _NAN, _NAN, _NAN
    return -math.sin(roll) * math.cos(pitch), -math.cos(roll) * math.cos(pitch), math.sin(pitch)


def _focal(exif: Mapping[int, Any], size: tuple[int, int]) -> float:
    # The equivalence is of diagonals. Any shape but 3:2 is taken for a crop of a 4:3 sensor.
    width = 36 if abs(max(size) / min(size) - 1.5) < 0.02 else 34.6
    equivalent = _number(exif.get(Base.FocalLengthIn35mmFilm)) / width
    pixels = _number(exif.get(Base.FocalLength)) * _number(exif.get(Base.FocalPlaneXResolution))
    pixels /= _MILLIMETRES.get(exif.get(Base.FocalPlaneResolutionUnit, 2), _NAN)
    sides = [_number(exif.get(tag)) for tag in (Base.ExifImageWidth, Base.ExifImageHeight)]
    measured = pixels / (max(sides) if min(sides) > 0 else max(size))
    return next((focal for focal in (equivalent, measured) if 0.2 < focal < 50), _NAN)


def _in_xmp(xmp: bytes, name: bytes) -> float:
    """A property of any maker's, as an attribute or as an element."""
    found = re.search(rb""":%b\s*(?:=\s*["']|>)([^"'<]{1,40})""" % name, xmp)
    return _number(found and found[1])


def _number(value: Any) -> float:
    with suppress(TypeError, ValueError, ZeroDivisionError):
        return number if math.isfinite(number := float(value)) else _NAN
    return _NAN
