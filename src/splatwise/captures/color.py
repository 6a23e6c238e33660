"""Colour management: from the space that a file is in to the sRGB that a viewer shows."""

import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

from splatwise.captures.hdr import HLG, PQ, encode_srgb, tone_mapped
from splatwise.core.unpacking import FormatError, decoding

Conversion = Callable[[Image.Image], Image.Image]  # of an opaque image, to RGB
Chromaticities = tuple[float, ...]  # x and y of white, red, green and blue

_D65 = (0.3127, 0.3290)
_SRGB = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_ADOBE_RGB = (*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
# By the code points of ITU-T H.273 (CICP). Viewers show television's others as if they were sRGB.
_PRIMARIES = {
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, *_P3),  # DCI-P3
    12: (*_D65, *_P3),  # Display P3
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_HEADER_BYTES = 1 << 20
_UNCALIBRATED = 0xFFFF  # EXIF's name for any space but sRGB
_ICC_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # by the header's colour space


def converted(image: Image.Image, conversion: Conversion | None, *, alpha: bool) -> Image.Image:
    """RGB or, with `alpha`, straight RGBA."""
    if conversion is None:
        return image.convert("RGBA" if alpha else "RGB")
    if image.has_transparency_data:
        image = image.convert("RGBA")
    shown = conversion(image)
    if alpha:
        shown.putalpha(image.getchannel("A"))
    return shown


def conversion_for(image: Image.Image, path: Path) -> Conversion | None:
    """None if the photo that was opened from `path` is in sRGB, or does not say."""
    info, code_points = image.info, _code_points(image, path)
    # Of the two, PNG prefers the code points; HEIF and AVIF prefer the profile.
    profile = info.get("icc_profile")
    if profile and isinstance(profile, bytes) and not (code_points and image.format == "PNG"):
        return _icc_conversion(profile, image.mode)
    if code_points:
        return cicp_conversion(*code_points)
    if image.format == "PNG" and "srgb" not in info:
        return _png_conversion(info.get("chromaticity"), info.get("gamma"))
    return _RgbSpace(_ADOBE_RGB, 563 / 256) if _is_adobe_rgb(info.get("exif")) else None


def cicp_conversion(primaries: int, transfer: int) -> Conversion | None:
    if transfer in (PQ, HLG):
        return partial(_from_hdr, transfer)
    if primaries in _PRIMARIES or transfer in _GAMMAS:
        return _RgbSpace(_PRIMARIES.get(primaries, _SRGB), _GAMMAS.get(transfer))
    return None


@dataclass(frozen=True)
class _RgbSpace:
    chromaticities: Chromaticities
    gamma: float | None  # None for sRGB's own curve

    def __call__(self, image: Image.Image) -> Image.Image:
        levels = np.linspace(0, 1, 256, dtype=np.float32)
        if self.gamma:
            linear = levels**self.gamma
        else:
            linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
        matrix = np.linalg.solve(_to_cones(_SRGB), _to_cones(self.chromaticities))
        light = linear[np.asarray(image.convert("RGB"))] @ matrix.T.astype(np.float32)
        return Image.fromarray(encode_srgb(light.clip(0, 1)))


def _to_cones(chromaticities: Chromaticities) -> NDArray[np.float64]:
    """[3, 3]: from linear RGB to the responses of an eye that is adapted to its white."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    white, primaries = np.split(_BRADFORD @ np.stack([x, y, 1 - x - y]), [1], axis=1)
    return np.asarray(primaries * np.linalg.solve(primaries, white).T / white)


def _from_hdr(transfer: int, image: Image.Image) -> Image.Image:
    return Image.fromarray(tone_mapped(np.asarray(image.convert("RGB"), np.uint16) * 257, transfer))


@lru_cache(maxsize=16)  # a capture's photos share a profile or two
def _icc_conversion(profile: bytes, stored_mode: str) -> Conversion | None:
    mode = _ICC_MODES.get(profile[16:20], "RGB")
    in_color = Image.getmodebase(stored_mode) == "RGB"
    if (mode == "CMYK") != (stored_mode == "CMYK") or (mode == "L" and in_color):
        return None  # left from before the pixels were converted; viewers ignore it too
    # LittleCMS's fast path for grey is several levels out in the shadows.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(BytesIO(profile), srgb, mode, "RGB", flags=flags)
    except ImageCms.PyCMSError as error:
        warnings.warn(
            f"a photo's colour profile is unusable ({error}); assuming sRGB", stacklevel=2
        )
        return None

    def convert(image: Image.Image) -> Image.Image:
        return transform.apply(image.convert(mode))

    if mode == "CMYK":
        return convert
    # Many a profile is sRGB under another name, and then the pixels stay as they are.
    probe = (np.mgrid[:256] if mode == "L" else np.mgrid[:256:15, :256:15, :256:15].T).astype("u1")
    probe = probe.reshape(1, -1, Image.getmodebands(mode))
    shown = np.asarray(convert(Image.frombytes(mode, (probe.shape[1], 1), probe.tobytes())), int)
    if np.abs(shown - probe).max() <= 1:
        return None
    if mode == "L":
        table = shown[0].T.ravel().tolist()
        return lambda image: image.convert("RGB").point(table)
    return convert


def _png_conversion(stated: object, inverse_gamma: object) -> Conversion | None:
    """By the cHRM and gAMA chunks, which most writers fill with their nearest to sRGB."""
    gamma, chromaticities = None, stated if _is_gamut(stated) else _SRGB
    if isinstance(inverse_gamma, float) and inverse_gamma and abs(2.2 * inverse_gamma - 1) > 0.05:
        gamma = 1 / inverse_gamma
    if gamma or not np.allclose(chromaticities, _SRGB, atol=0.01):
        return _RgbSpace(chromaticities, gamma)
    return None


def _is_gamut(stated: object) -> TypeGuard[Chromaticities]:
    """Not where the chunk was left blank, or holds nonsense."""
    if not isinstance(stated, tuple) or len(stated) != len(_SRGB):
        return False
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        return bool(np.isfinite(_to_cones(stated)).all())
    return False


def _code_points(image: Image.Image, path: Path) -> tuple[int, int] | None:
    """The primaries and the transfer function. Pillow passes over those of PNG and AVIF."""
    if image.format == "HEIF" and (nclx := image.info.get("nclx_profile")):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    if image.format == "PNG":
        name, layout, pixels = b"\0\0\0\x04cICP", ">BB", b"IDAT"
    elif image.format == "AVIF":
        name, layout, pixels = b"\0\0\0\x13colrnclx", ">HH", b"mdat"
    else:
        return None
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES).partition(pixels)[0]
    rest = header.partition(name)[2]
    return struct.unpack_from(layout, rest) if len(rest) >= struct.calcsize(layout) else None


def _is_adobe_rgb(exif: object) -> bool:
    """A camera that is set to Adobe RGB embeds no profile: it says so as the DCF standard does."""
    if not isinstance(exif, bytes) or b"R03\0" not in exif:  # spares other photos the parsing
        return False
    tags = Image.Exif()
    with suppress(FormatError), decoding():  # damaged tags say nothing
        tags.load(exif)
        if tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ColorSpace] == _UNCALIBRATED:
            return bool(tags.get_ifd(ExifTags.IFD.Interop)[ExifTags.Interop.InteropIndex] == "R03")
    return False
