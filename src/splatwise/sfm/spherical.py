"""Knowing 360 footage by what it says of itself, and checking footage that is said to be such."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from splatwise.captures.footage import Footage
from splatwise.captures.panoramas import FACES_ACROSS, check_panorama, is_two_to_one
from splatwise.captures.photos import photo_size, photo_xmp
from splatwise.core import extras
from splatwise.core.errors import InputError

_LENS = "equirectangular"
# Google's photo sphere tag, as an attribute or as an element.
_GPANO = re.compile(rb"""GPano:ProjectionType\s*(=\s*["']|>)\s*equirectangular""", re.I)


def lens_of(footage: Footage) -> str:
    """The default lens: equirectangular if every file that can be read says so."""
    found = False
    for files, is_spherical in (
        (footage.photos, _is_photo_sphere),
        (footage.videos, _is_360_video),
    ):
        for file in files:
            with suppress(InputError):  # gathering names the files that cannot be read
                if not is_spherical(file):
                    return "perspective"
                found = True
    return _LENS if found else "perspective"


def longest_side(lens: str, size: int) -> int:
    """What stills are kept at, so that the views which are trained on can have `size` pixels."""
    return FACES_ACROSS * size if lens == _LENS else size


def check_stills(lens: str, images: Path, cameras: Sequence[Sequence[str]]) -> None:
    """`cameras` has the stills' names, in groups of one size."""
    for name, *_ in cameras if lens == _LENS else ():
        check_panorama(name, photo_size(images / name))


def _is_photo_sphere(photo: Path) -> bool:
    """A phone's swept panorama has the tag too, but is a strip of the sphere."""
    return bool(_GPANO.search(photo_xmp(photo))) and is_two_to_one(photo_size(photo, upright=True))


def _is_360_video(path: Path) -> bool:
    extras.require("video", "reading a video")
    from splatwise.sfm.video import Video

    return Video(path).is_equirectangular
