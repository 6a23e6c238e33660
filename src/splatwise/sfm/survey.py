"""What is known of the world before solving: the photos' telemetry, and any control points."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from splatwise.captures.folders import examples
from splatwise.captures.mask_names import folded
from splatwise.captures.photos import photo_axes, photo_size
from splatwise.captures.telemetry import Telemetry, telemetry_of
from splatwise.core.errors import InputError
from splatwise.core.similarity import Array
from splatwise.sfm.stills import name_in, still_names

if TYPE_CHECKING:
    from pyproj import CRS

    from splatwise.sfm.gcp import Sighting

Table = dict[str, Any]


def survey_of(source: Path, photos: Sequence[Path], gcp: Path | None, crs: str | None) -> Table:
    """The solver's `Survey`, as plain values. It is of the originals, as copies lose some tags."""
    names, told = dict(zip(photos, still_names(source, photos), strict=True)), {}
    for photo in photos:
        with suppress(InputError):  # it is named when it cannot be copied
            told[photo] = telemetry_of(photo)
    fixes = np.reshape([x.fix for x in told.values()], (-1, 3))
    survey: Table = {"crs": None, "origin": [0.0] * 3, "control": []}
    if gcp or any(x.has_fix for x in told.values()):
        system, fixes, sightings = _projected(fixes, gcp, crs)
        places = np.array([x.place for x in sightings]) if sightings else fixes
        origin = np.round(_middle(places))
        fixes -= origin
        survey |= {"crs": system, "origin": origin.tolist()}
        if gcp:
            known = {name_in(source, photo): photo for photo in told}
            survey["control"] = _control(gcp, sightings, known, names, origin)
    elif crs:
        raise InputError(f"crs has no effect without GPS or --gcp, and {source} has no GPS")
    rows = zip(told.items(), fixes.tolist(), strict=True)
    return survey | {"photos": {names[photo]: _tags(photo, x, fix) for (photo, x), fix in rows}}


def _tags(photo: Path, told: Telemetry, fix: list[float]) -> Table:
    up = [*(np.array(photo_axes(photo)) @ told.up[:2]).tolist(), told.up[2]]  # once it is upright
    return {"fix": fix, "climb": told.climb, "up": up, "focal": told.focal}


def _projected(
    fixes: Array, gcp: Path | None, wanted: str | None
) -> tuple[str, Array, list["Sighting"]]:
    """The name of the capture's coordinate system, and the fixes and control points in it."""
    from splatwise.sfm.crs import WGS84, converted, flaw_of, name_of, parse_crs, zone_at
    from splatwise.sfm.gcp import read_gcp

    own, sightings = read_gcp(gcp) if gcp else (WGS84, [])
    places = np.reshape([x.place for x in sightings], (-1, 3))
    on_earth = converted(places, own, WGS84) if gcp else fixes
    if gcp:
        _check_on_earth(gcp, sightings, on_earth, fixes)
    site = _middle(on_earth)[:2].tolist()
    system: CRS = parse_crs(wanted) if wanted else own
    if flaw := flaw_of(system, *site):
        system = zone_at(*site)
        if wanted:
            raise InputError(f"crs {wanted} {flaw}: give another, such as {name_of(system)}")
    moved = zip(sightings, converted(places, own, system).tolist(), strict=True)
    sightings = [x._replace(place=tuple(place)) for x, place in moved]
    return name_of(system), converted(fixes, WGS84, system), sightings


def _check_on_earth(
    gcp: Path, sightings: Sequence["Sighting"], places: Array, fixes: Array
) -> None:
    advice = "check the file's coordinate system, and that east comes before north"
    for sighting, (east, north, _) in zip(sightings, places, strict=True):
        if not (abs(east) <= 360 and abs(north) <= 90):
            raise InputError(f"{gcp}: line {sighting.line} is nowhere on Earth: {advice}")
    if np.isfinite(fixes).any():
        apart = (_middle(places) - _middle(fixes) + 180)[:2] % 360 - 180
        if abs(apart).max() > 0.5:  # degrees
            warnings.warn(f"{gcp}: its points are far from the photos' GPS: {advice}", stacklevel=2)


def _middle(places: Array) -> Array:
    """The median of each column's numbers, or zero. One of them, as longitudes wrap."""
    columns = (np.sort(column[np.isfinite(column)]) for column in places.T)
    return np.array([column[len(column) // 2] if len(column) else 0.0 for column in columns])


def _control(
    gcp: Path,
    sightings: Sequence["Sighting"],
    photos: Mapping[str, Path],
    names: Mapping[Path, str],
    origin: Array,
) -> list[Table]:
    """Sightings are of one point if they have its coordinates, whatever their labels."""
    spellings = defaultdict(list)
    for name, photo in photos.items():
        for spelling in {name, folded(name), folded(photo.name), folded(photo.stem)}:
            spellings[spelling].append(photo)
    points: dict[tuple[float, ...], Table] = {}
    unknown = []
    for line, place, pixel, words in sightings:
        for count in range(min(len(words), 16), 0, -1):
            name = " ".join(words[:count]).replace("\\", "/")
            if found := spellings.get(name) or spellings.get(folded(name)):
                break
        if not found:
            unknown.append(f"{words[0]} (line {line})")
            continue
        if len(found) > 1:
            raise InputError(
                f"{gcp}: line {line}: several photos are called {name}; give its folder"
            )
        size = photo_size(found[0], upright=True)
        if not all(0 <= x <= side for x, side in zip(pixel, size, strict=True)):
            raise InputError(
                f"{gcp}: line {line}: pixel {pixel[0]:g} {pixel[1]:g} is outside {name}, which is "
                f"{size[0]}x{size[1]} when upright"
            )
        label = words[count] if len(words) > count else f"point {len(points) + 1}"
        point = {"label": label, "place": (place - origin).tolist(), "sightings": []}
        at = (np.add(pixel, 0.5) / size).tolist()  # the first pixel's centre is 0 0
        points.setdefault(place, point)["sightings"].append([line, names[found[0]], at])
    if not any(len(point["sightings"]) > 1 for point in points.values()):
        lacking = f"; there is no photo {examples(unknown)}" if unknown else ""
        raise InputError(f"{gcp}: no point is marked in two photos, as each must be{lacking}")
    if unknown:
        warnings.warn(f"{gcp}: there is no photo {examples(unknown)}", stacklevel=2)
    return list(points.values())
