"""How each photo renders the scene's colours: its exposure, white balance, tone and vignetting.

With x the logarithm of a photo's level, that of a typical photo is

    x - gain[channel] - contrast (x - log GREY) - falloff . (r^2, r^4)

where r is the distance from the picture's centre, less its mean over the picture.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from splatwise.captures.photos import Pixels
from splatwise.evaluation.color_fit import radial_terms

GREY = 0.4  # the level that contrast leaves alone
GAINS, CONTRAST, FALLOFF = slice(0, 3), 3, slice(4, 6)  # columns
LIMITS = np.array([4, 4, 4, 0.5, 2, 2], np.float32)  # of each, either way
_BLOWN = 235  # the level from which a pixel may be brighter than it shows


@dataclass(frozen=True, eq=False)
class Responses:
    table: NDArray[np.float32]  # [photos, 6]

    @property
    def gains(self) -> NDArray[np.float32]:
        """[photos, 3]: the factors from a typical photo's grey to each one's."""
        return np.asarray(np.exp(self.table[:, GAINS] / (1 - self.table[:, CONTRAST, None])))

    def evened(self, index: int, photo: Pixels) -> Pixels:
        """As a typical photo would have been. A fourth channel is premultiplied alpha."""
        row, (height, width, _) = self.table[index], photo.shape
        levels = np.arange(256, dtype=np.float32) / (255 * GREY)
        curves = 255 * GREY * levels ** (1 - row[CONTRAST]) * np.exp(-row[GAINS, None])
        x, y = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in (width, height))
        squares, fourths = radial_terms(x, y[:, None], width / height)
        lift = np.exp(-row[FALLOFF][0] * squares - row[FALLOFF][1] * fourths)

        # White that was clipped, such as a sky, would turn into another grey in each photo.
        channels = photo.transpose(2, 0, 1)
        darkest = np.minimum(np.minimum(channels[0], channels[1]), channels[2])
        blown = (np.maximum(darkest, _BLOWN) - _BLOWN) / np.float32(255 - _BLOWN)
        evened = photo.copy()
        for channel, curve in enumerate(curves):
            plane = curve.take(channels[channel]) * lift
            plane += blown * np.maximum(channels[channel] - plane, 0) + 0.5
            evened[..., channel] = np.minimum(plane, channels[3] if len(channels) == 4 else 255)
        return evened

    def __str__(self) -> str:
        logs = np.log(self.gains)
        brightness = logs.mean(1)
        tint = np.abs(logs - brightness[:, None]).max()
        corners = np.exp(self.table[:, FALLOFF].sum(1).min())
        return (
            f"brightness from {math.exp(brightness.min()):.0%} to {math.exp(brightness.max()):.0%}"
            f", colour by up to {math.expm1(tint):.0%}, corners at {corners:.0%}"
        )
