"""The photos that a solved capture keeps: upright, no larger than needed, as JPEG or PNG."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from splatwise.captures.photos import (
    AS_STORED,
    Pixels,
    bounded,
    photo_axes,
    photo_size,
    photo_tags,
    read_photo,
)

_JPEG = (".jpg", ".jpeg")
_JPEG_QUALITY = 95  # with no chroma subsampling: finer than a phone's own
_WANTED: dict[int, Sequence[int]] = {
    IFD.Exif: (Base.FocalLength, Base.FocalLengthIn35mmFilm),
    IFD.GPSInfo: range(GPS.GPSLatitudeRef, GPS.GPSAltitude + 1),
}


def still_names(folder: Path, photos: Sequence[Path]) -> list[str]:
    """Each photo's name in the capture: its own, with .png in place of an unusual suffix."""
    own = [photo.relative_to(folder).as_posix().replace("\\", "/") for photo in photos]
    taken, names = set(own), []
    for photo, name in zip(photos, own, strict=True):
        if photo.suffix.lower() not in (*_JPEG, ".png"):
            name = name.removesuffix(photo.suffix) + ".png"
            while name in taken:
                name += ".png"
            taken.add(name)
        names.append(name.encode(errors="replace").decode())  # COLMAP takes only UTF-8
    return names


def copy_still(photo: Path, target: Path, longest: int) -> None:
    """A JPEG that needs no change is copied byte for byte."""
    size, turned = photo_size(photo, upright=True), photo_axes(photo) != AS_STORED
    pixels = read_photo(photo, upright=True, size=bounded(size, longest))  # damage shows here
    target.parent.mkdir(parents=True, exist_ok=True)
    if photo.suffix.lower() in _JPEG and max(size) <= longest and not turned:
        shutil.copyfile(photo, target)
    else:
        save_still(target, pixels, _for_the_solver(photo).tobytes())


def save_still(path: Path, pixels: Pixels, exif: bytes = b"") -> None:
    """`pixels` are RGB, or premultiplied RGBA."""
    height, width, channels = pixels.shape
    image = Image.frombytes("RGB" if channels == 3 else "RGBa", (width, height), pixels.tobytes())
    if channels == 3 and path.suffix.lower() in _JPEG:
        image.save(path, "JPEG", quality=_JPEG_QUALITY, subsampling=0, exif=exif)
    else:
        image = image if channels == 3 else image.convert("RGBA")
        image.save(path, "PNG", compress_level=1, exif=exif)


def camera_of(still: Path) -> tuple[object, ...]:
    """Photos for which this is equal are taken to share a lens."""
    tags = photo_tags(still)
    lens = map(tags.get_ifd(IFD.Exif).get, _WANTED[IFD.Exif])
    return photo_size(still), *map(str, (tags.get(Base.Model), *lens))


def _for_the_solver(photo: Path) -> Image.Exif:
    """The tags that tell of the lens and the place, and that stay true at another size."""
    tags, kept = photo_tags(photo), Image.Exif()
    kept.update({tag: tags[tag] for tag in (Base.Make, Base.Model) if tag in tags})
    for group, wanted in _WANTED.items():
        if values := {tag: value for tag, value in tags.get_ifd(group).items() if tag in wanted}:
            kept[group] = values
    return kept
