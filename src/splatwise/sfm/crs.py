"""Coordinate reference systems (CRS), by pyproj."""

import re
import warnings

import numpy as np
from pyproj import CRS, Proj, Transformer
from pyproj.exceptions import ProjError

from splatwise.core.errors import InputError
from splatwise.core.similarity import Array

WGS84 = CRS.from_epsg(4326)
_MOST_STRETCH = 0.01  # of a projection; UTM's is a tenth of this


def parse_crs(text: str) -> CRS:
    """An EPSG code, a PROJ string, or OpenDroneMap's `WGS84 UTM 16N`."""
    utm = re.fullmatch(r"WGS ?84\s+UTM\s+0?([1-9]|[1-5][0-9]|60) ?([NS])", text.strip(), re.I)
    try:
        crs = _utm(int(utm[1]), utm[2] in "Nn") if utm else CRS.from_user_input(text.strip())
        if crs.is_projected or crs.is_geographic:
            return crs
    except (ProjError, UnicodeError):
        pass
    raise InputError(
        f"{text!r:.80} is not a map's coordinate system, such as EPSG:32615, WGS84 UTM 15N or a "
        "PROJ string"
    )


def name_of(crs: CRS) -> str:
    """Its code if it has one, or else its PROJ string."""
    if code := crs.to_authority():
        return ":".join(code)
    with warnings.catch_warnings(action="ignore"):  # that such a string leaves out the names
        return crs.to_proj4()


def zone_at(longitude: float, latitude: float) -> CRS:
    """UTM's zone, or past its ends the polar stereographic system that goes with it."""
    if not -80 <= latitude <= 84:
        return CRS.from_epsg(5041 if latitude > 0 else 5042)
    return _utm(int(longitude + 180) // 6 % 60 + 1, latitude >= 0)


def flaw_of(crs: CRS, longitude: float, latitude: float) -> str | None:
    """Why a scene at that place would not keep its shape and size in `crs`, if it would not."""
    if not crs.is_projected or any(axis.unit_conversion_factor != 1 for axis in crs.axis_info):
        return "is not in metres"
    if {axis.direction for axis in crs.axis_info[:2]} != {"east", "north"}:
        return "does not have axes east and north"
    factors = Proj(crs).get_factors(longitude, latitude)
    stretch = max(abs(factors.tissot_semimajor - 1), abs(factors.tissot_semiminor - 1))
    return None if stretch < _MOST_STRETCH else "stretches distances where the photos were taken"


def converted(places: Array, source: CRS, target: CRS) -> Array:
    """[N, 3], east first, or NaN. Heights keep their datum, and come out in metres."""
    unit = source.axis_info[-1] if source.is_projected or len(source.axis_info) > 2 else None
    try:
        east, north = Transformer.from_crs(source, target, always_xy=True).transform(
            *places[:, :2].T.tolist()
        )
    except ProjError as error:
        raise InputError(f"{name_of(source)} cannot be converted to {name_of(target)}") from error
    heights = places[:, 2] * (unit.unit_conversion_factor if unit else 1)
    result = np.column_stack([east, north, heights])
    return np.where(np.isfinite(result), result, np.nan)


def _utm(zone: int, north: bool) -> CRS:
    return CRS.from_epsg((32600 if north else 32700) + zone)
