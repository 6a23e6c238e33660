"""The photos that a solved capture keeps: upright, no larger than needed, as JPEG or PNG."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.PngImagePlugin import PngInfo

from splatwise.captures.photos import (
    AS_STORED,
    Pixels,
    bounded,
    is_heic,
    is_whole,
    photo_axes,
    photo_size,
    photo_tags,
    photo_xmp,
    read_photo,
)
from splatwise.core.errors import InputError

_JPEG = (".jpg", ".jpeg")
_JPEG_QUALITY = 95  # with no chroma subsampling: finer than a phone's own
_LONGEST_XMP = 65_000  # bytes, to fit one segment of a JPEG
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))[0-9]""")
_WANTED: dict[int, Sequence[int]] = {
    IFD.Exif: (Base.FocalLength, Base.FocalLengthIn35mmFilm),
    IFD.GPSInfo: range(GPS.GPSLatitudeRef, GPS.GPSAltitude + 1),
}


def name_in(folder: Path, file: Path) -> str:
    name = file.relative_to(folder).as_posix().replace("\\", "/")
    return name.encode(errors="replace").decode()  # COLMAP takes only UTF-8


def still_names(folder: Path, photos: Sequence[Path]) -> list[str]:
    """Each photo's name in the capture: its own, with .jpg or .png for an unusual suffix."""
    own = [name_in(folder, photo) for photo in photos]
    taken, names = set(own), []
    for photo, name in zip(photos, own, strict=True):
        if photo.suffix.lower() not in (*_JPEG, ".png"):
            suffix = ".jpg" if is_heic(photo) else ".png"
            name = name.removesuffix(photo.suffix) + suffix
            while name in taken:
                name += suffix
            taken.add(name)
        names.append(name)
    return names


def copy_still(photo: Path, target: Path, longest: int) -> None:
    """A JPEG that needs no change is copied byte for byte, with any colour profile."""
    size, turned = photo_size(photo, upright=True), photo_axes(photo) != AS_STORED
    pixels = read_photo(photo, upright=True, size=bounded(size, longest))  # damage shows here
    if photo.suffix.lower() in _JPEG and not is_whole(photo):
        raise InputError(f"{photo}: cannot read this photo: it is truncated")
    if photo.suffix.lower() in _JPEG and max(size) <= longest and not turned:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo, target)
    else:
        xmp = _XMP_ORIENTATION.sub(
            rb"\g<1>1", photo_xmp(photo)
        )  # a drone's has its gimbal's angles
        save_still(target, pixels, _for_the_solver(photo).tobytes(), xmp)


def save_still(path: Path, pixels: Pixels, exif: bytes = b"", xmp: bytes = b"") -> None:
    """`pixels` are RGB, or premultiplied RGBA."""
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, channels = pixels.shape
    image = Image.frombytes("RGB" if channels == 3 else "RGBa", (width, height), pixels.tobytes())
    if channels == 3 and path.suffix.lower() in _JPEG:
        xmp = xmp if len(xmp) <= _LONGEST_XMP else b""
        image.save(path, "JPEG", quality=_JPEG_QUALITY, subsampling=0, exif=exif, xmp=xmp)
    else:
        image = image if channels == 3 else image.convert("RGBA")
        chunks = PngInfo()
        if xmp:
            chunks.add_itxt("XML:com.adobe.xmp", xmp)
        image.save(path, "PNG", compress_level=1, exif=exif, pnginfo=chunks)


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
