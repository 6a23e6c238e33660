"""Small ICC profiles, and one red as each space spells it."""

import struct
from itertools import product

RED, P3_RED, ADOBE_RED = (220, 40, 40), (202, 59, 51), (189, 44, 44)  # by CSS Color 4's formulae
_D50 = (0.9642, 1, 0.8249)


def _fixed(*values):
    return struct.pack(f">{len(values)}i", *(round(65536 * value) for value in values))


def _gamma(exponent):
    return b"para" + bytes(8) + _fixed(exponent)


def _profile(kind, tags):
    """`kind` is the device's class, its space and the connection space."""
    tags = {b"wtpt": b"XYZ " + bytes(4) + _fixed(*_D50), **tags}
    end, directory = 132 + 12 * len(tags), struct.pack(">I", len(tags))
    for name, data in tags.items():
        directory += struct.pack(">4sII", name, end, len(data))
        end += len(data)
    header = bytearray(128)
    header[:4], header[8], header[12:24] = end.to_bytes(4), 4, kind
    header[36:40], header[68:80] = b"acsp", _fixed(*_D50)
    return bytes(header) + directory + b"".join(tags.values())


def _rgb(curve, *primaries):
    tags = {}
    for letter, primary in zip("rgb", primaries, strict=True):
        tags[f"{letter}XYZ".encode()] = b"XYZ " + bytes(4) + _fixed(*primary)
        tags[f"{letter}TRC".encode()] = curve
    return _profile(b"mntrRGB XYZ ", tags)


def _greyscale_press():
    """Any ink darkens the paper alike, to a lightness of 50 at most."""
    ramp = bytes(range(256))
    corners = [(128 if any(inks) else 255, 128, 128) for inks in product((0, 1), repeat=4)]
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + _fixed(1, 0, 0, 0, 1, 0, 0, 0, 1)
    table += 4 * ramp + b"".join(map(bytes, corners)) + 3 * ramp
    return _profile(b"prtrCMYKLab ", {b"A2B0": table})


_SRGB_CURVE = b"para\0\0\0\0\0\3\0\0" + _fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
DISPLAY_P3 = _rgb(
    _SRGB_CURVE, (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)
)
ADOBE_RGB = _rgb(
    _gamma(563 / 256), (0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)
)
SRGB = _rgb(
    _SRGB_CURVE, (0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)
)
LINEAR_GREY = _profile(b"mntrGRAYXYZ ", {b"kTRC": _gamma(1)})
CMYK = _greyscale_press()
