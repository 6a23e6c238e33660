"""Decoding photos. EXIF rotation is followed only on request, as COLMAP solves without it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from splatwise.captures.color import conversion_for, converted
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.unpacking import FormatError, decoding, in_memory

Pixels = NDArray[np.uint8]  # [height, width, channels]
Size = tuple[int, int]  # width and height
# Which ways in the stored pixels, as (x, y), are right and down when a photo is shown.
Axes = tuple[tuple[int, int], tuple[int, int]]

MAX_SIZE = 1600  # the default bound on a photo's longer side
_MOST_PIXELS = 250_000_000
_USUAL_PIXELS, _PIXELS_PER_BYTE = 64_000_000, 10_000  # more than even a blank PNG packs
_SUFFIXES = {".avif", ".bmp", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pgm", ".png"}
_SUFFIXES |= {".ppm", ".tga", ".tif", ".tiff", ".webp"}
MASK_SUFFIXES = _SUFFIXES | {".gif", ".pbm"}
_HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
AS_STORED: Axes = ((1, 0), (0, 1))
_AXES = {  # by EXIF orientation
    2: ((-1, 0), (0, 1)),
    3: ((-1, 0), (0, -1)),
    4: ((1, 0), (0, -1)),
    5: ((0, 1), (1, 0)),
    6: ((0, -1), (1, 0)),
    7: ((0, -1), (-1, 0)),
    8: ((0, 1), (-1, 0)),
}
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # but for those that a scan may hold
_JPEG_END, _JPEG_BETWEEN_SCANS = b"\xff\xd9", {b"\xff\xc4", b"\xff\xda"}  # EOI; DHT and SOS


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES or is_heic(path)


def is_heic(path: Path) -> bool:
    return path.suffix.lower() in _HEIC_SUFFIXES


def bounded(size: Size, longest: float) -> Size:
    """`size`, shrunk in proportion if a side is over `longest`."""
    width, height = (max(1, round(side * min(1, longest / max(size)))) for side in size)
    return width, height


def same_proportions(first: Size, second: Size) -> bool:
    """Whether either could be a smaller copy of the other, with each side rounded either way."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(sum(first), sum(second))


def photo_size(path: Path, *, upright: bool = False) -> Size:
    """From the file's header alone. `upright` follows the EXIF tag."""
    with _opened(path) as image:
        return _turned(image.size, _axes(image) if upright else AS_STORED)


def photo_axes(path: Path) -> Axes:
    with _opened(path) as image:
        return _axes(image)


def photo_tags(path: Path) -> Image.Exif:
    with _opened(path) as image:
        return _tags(image)


def photo_xmp(path: Path) -> bytes:
    with _opened(path) as image:
        xmp = image.info.get("xmp")
        return xmp if isinstance(xmp, bytes) else b""


def is_whole(path: Path) -> bool:
    """Whether a photo can be decoded. A JPEG, PNG or WebP is judged by its structure first."""
    if is_heic(path):
        extras.require("heic", f"reading {path}")
    try:
        with _opened(path, pixels=True) as image:
            if isinstance(image, JpegImageFile) and image.fp:
                scans = image.fp.read()  # the header has been read up to here
                if _reaches_its_end(scans):
                    return True
                if scans.endswith(bytes(4096)):  # a copy that stopped; zeros decode as anything
                    return False
            elif image.format == "WEBP":  # opening it has checked the length of each chunk
                return not path.read_bytes().endswith(bytes(4096))
            elif image.format == "PNG":
                with suppress(FormatError), decoding():
                    image.verify()  # each chunk's checksum
                    return True
        with _opened(path, pixels=True) as image, decoding():
            image.load()
    except InputError:
        return False
    return True


def read_photo(
    path: Path,
    *,
    upright: bool = False,
    size: Size | None = None,
    premultiplied: bool = True,
    to_srgb: bool = True,
) -> Pixels:
    """RGB or, if any pixel is not opaque, RGBA; at `size` if that is given.

    Without `to_srgb`, any colour profile is ignored.
    """
    with _opened(path, pixels=True) as stored:
        conversion = conversion_for(stored, path) if to_srgb else None
        right, down = axes = _axes(stored) if upright else AS_STORED
        size = size and _turned(size, axes)
        # A JPEG decodes several times faster at a half, a quarter or an eighth of its size.
        draft = stored.draft(None, size) if size and isinstance(stored, JpegImageFile) else None
        with decoding():
            stored.load()
        image: Image.Image = stored
        if image.mode == "F":
            raise FormatError("its pixels are floating point; save it with 8 or 16 bits")
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip rather than scale
            image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        image = converted(image, conversion, alpha=_is_see_through(image))
        if premultiplied and image.mode == "RGBA":
            image = image.convert("RGBa")
        if size:
            image = image.resize(size, Image.Resampling.LANCZOS, draft[1] if draft else None)
        pixels = np.array(image).swapaxes(0, abs(right[1]))
        return np.ascontiguousarray(pixels[:: sum(down), :: sum(right)])


def read_mask(path: Path) -> Pixels:
    """One channel, 0 where masked: the file's alpha if it has any, or else its brightness.

    The brightest value becomes 255, so masks of 0 and 1, or of one colour on black, work too.
    """
    with _opened(path, pixels=True) as image:
        with decoding():
            image.load()
        if _is_see_through(image):
            return np.array(image.convert("RGBA"))[..., 3:]
        with decoding():  # not every mode has a brightness
            levels = np.asarray(image.convert("F")).clip(min=0)
    mask: Pixels = np.rint(levels * (255 / (levels.max() or 1))).astype(np.uint8)
    return mask[..., None]


def resize(pixels: Pixels, size: Size) -> Pixels:
    """Each of 1, 3 or 4 channels at `size` (width, height), filtered so that it does not alias."""
    height, width, channels = pixels.shape
    if (width, height) == size:
        return pixels
    mode = {1: "L", 3: "RGB", 4: "RGBa"}[channels]  # "RGBA" would be multiplied by alpha again
    image = Image.frombytes(mode, (width, height), pixels.tobytes())
    return np.array(image.resize(size, Image.Resampling.LANCZOS)).reshape(*size[::-1], channels)


def unpremultiplied(pixels: Pixels) -> Pixels:
    """RGB as it is, or premultiplied RGBA as straight RGBA."""
    height, width, channels = pixels.shape
    if channels == 3:
        return pixels
    return np.array(Image.frombytes("RGBa", (width, height), pixels.tobytes()).convert("RGBA"))


def _reaches_its_end(scans: bytes) -> bool:
    """Whether a JPEG's scans lead to its end marker, which a video or a gain map may follow."""
    marker = _JPEG_MARKER.search(scans)
    while marker and marker[0] in _JPEG_BETWEEN_SCANS:
        length = int.from_bytes(scans[marker.end() : marker.end() + 2])
        marker = _JPEG_MARKER.search(scans, marker.end() + length)
    return marker is not None and marker[0] == _JPEG_END


def _tags(image: Image.Image) -> Image.Exif:
    """Not `getexif`, which decodes a whole PNG, and turns a TIFF that Pillow has turned already."""
    tags = Image.Exif()
    with suppress(FormatError), decoding():  # damaged tags are no reason to lose the photo
        tags.load(image.info.get("exif", b""))
    return tags


def _axes(image: Image.Image) -> Axes:
    with suppress(FormatError), decoding():  # tags are parsed as they are asked for
        return _AXES.get(_tags(image).get(ExifTags.Base.Orientation, 1), AS_STORED)
    return AS_STORED


def _turned(size: Size, axes: Axes) -> Size:
    return size[::-1] if axes[0][1] else size


def _is_see_through(image: Image.Image) -> bool:
    with decoding():
        return image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255


@contextmanager
def _opened(path: Path, *, pixels: bool = False) -> Iterator[Image.Image]:
    """`pixels` says that more than the header will be read."""
    try:
        with in_memory(path) if pixels else path.open("rb") as file, _image(file) as image:
            if (area := image.width * image.height) > _MOST_PIXELS:
                raise FormatError(f"it has more than the limit of {_MOST_PIXELS:,} pixels")
            if area > _USUAL_PIXELS + _PIXELS_PER_BYTE * path.stat().st_size:
                raise FormatError(f"it is too short for its {area:,} pixels")
            yield image
    except (FormatError, InputError, OSError) as error:
        raise InputError(f"{path}: cannot read this photo: {error}") from error


def _image(file: BinaryIO) -> Image.Image:
    with decoding():
        # Directly, since `Image.open` takes a phone's 108 or 200 megapixels for an attack.
        with suppress(SyntaxError):
            return JpegImageFile(file)
        with suppress(UnidentifiedImageError):
            return Image.open(file, formats=_formats())
    file.seek(8)  # the name is no guide: a HEIC that has been shared is often called .jpg
    if file.read(4) not in _HEIC_BRANDS:
        raise FormatError("it is damaged, or is not JPEG, PNG, TIFF, WebP or the like")
    extras.require("heic", "HEIC")
    from pillow_heif import HeifImageFile

    file.seek(0)
    with decoding():  # it turns the pixels upright, and resets the EXIF tag
        return HeifImageFile(file)  # type: ignore[no-untyped-call]


@cache
def _formats() -> list[str]:
    """Not all of Pillow's, one of which would run Ghostscript on a file that was named .jpg."""
    kinds = Image.registered_extensions()
    return sorted({kinds[suffix] for suffix in MASK_SUFFIXES & kinds.keys()})
