"""How far a video's view has moved, by optical flow."""

import cv2
import numpy as np
from numpy.typing import NDArray

_SIDE = 128  # pixels, of a square whatever the frame's shape: a shift is then a loss of overlap


class Odometer:
    def __init__(self) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._last: cv2.typing.MatLike | None = None
        self._shifts = np.zeros((_SIDE, _SIDE, 2), np.float32)

    def follow(self, grey: NDArray[np.uint8]) -> float:
        """Given the next frame, the mean shift since the last reset, as a share of the view."""
        small = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        if self._last is not None:  # summed as vectors, so that a hand's shake cancels out
            self._shifts += self._flow.calc(self._last, small, None)  # type: ignore[call-overload]
        self._last = small
        return float(np.hypot(self._shifts[..., 0], self._shifts[..., 1]).mean()) / _SIDE

    def reset(self) -> None:
        self._shifts.fill(0)
