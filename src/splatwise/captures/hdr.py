"""HDR, as phones record video by default, to sRGB. The curves are those of ITU-R BT.2100."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

PQ, HLG = 16, 18  # transfer characteristics, as ITU-T H.273 numbers them

_WHITE = 203  # cd/m^2 of white paper, by ITU-R BT.2408
_HLG_PEAK = 1000  # cd/m^2
_KNEE = 0.6  # of white; what is brighter is squeezed into the room that is left
_LEVELS = 65535
_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_mapped(signal: NDArray[np.uint16], transfer: int) -> NDArray[np.uint8]:
    """sRGB for BT.2020 pixels [H, W, 3]. One curve serves all frames, so that they agree."""
    light = _linear(transfer)[signal]
    if transfer == HLG:  # which holds the scene's light, and leaves the contrast to the display
        light *= _HLG_PEAK * (light @ _LUMA)[..., None] ** 0.2
    light = (light @ (_TO_BT709.T / _WHITE)).clip(min=0)
    # By the brightest channel, which keeps the hue. The curve leaves the knee with slope 1.
    excess = (light.max(axis=-1, keepdims=True) - _KNEE).clip(min=0)
    light *= (_KNEE + excess / (1 + excess / (1 - _KNEE))) / (_KNEE + excess)
    return encode_srgb(light)


def encode_srgb(light: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Linear values from 0 to 1, through sRGB's curve."""
    return _srgb()[np.rint(light * _LEVELS).astype(np.uint16)]


@cache
def _linear(transfer: int) -> NDArray[np.float32]:
    """For each 16-bit level: cd/m^2 for PQ, and from 0 to 1 for HLG."""
    e = np.linspace(0, 1, _LEVELS + 1)
    if transfer == PQ:
        p = e ** (32 / 2523)
        light = 1e4 * ((p - 107 / 128).clip(min=0) / (2413 / 128 - 299 / 16 * p)) ** (8192 / 1305)
    else:
        high = (np.exp((e - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(e <= 0.5, e * e / 3, high)
    return np.asarray(light, np.float32)


@cache
def _srgb() -> NDArray[np.uint8]:
    light = np.linspace(0, 1, _LEVELS + 1)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.asarray(np.rint(255 * encoded), np.uint8)
