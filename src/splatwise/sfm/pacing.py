"""Cutting videos into intervals, each of which gives one frame: short where the view moves fast."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

# A stride is so much of a shift of the view, or so much time, or a part of each. Time counts as
# flow is blind to what moves in a corner of the view, and to a walk towards something distant.
_STRIDE_SHIFT, _STRIDE_SECONDS = 0.1, 1.0
_FEWEST, _MOST, _MOST_PER_SECOND = 60, 300, 4  # intervals, unless their number is given
_USUAL_PACE = 2.0  # strides a second
_SETTLING = 0.1  # of a video: until so much is seen, the rest of that is taken at the usual pace


class Clip(Protocol):
    length: int  # in frames
    seconds: float


class Quota(NamedTuple):
    """Of intervals."""

    fewest: int
    most: int


def quotas(clips: Sequence[Clip], frames: int | None, room: int) -> list[Quota]:
    """As if they were one video, but at least one each. Only `frames` can ask for over `room`."""
    times = [0.0, *accumulate(clip.seconds for clip in clips)]

    def shared(total: int) -> list[int]:
        cuts = pairwise(round(total * time / times[-1]) for time in times)
        return [min(max(b - a, 1), clip.length) for clip, (a, b) in zip(clips, cuts, strict=True)]

    most = frames or min(max(_MOST, round(_MOST_PER_SECOND * times[-1])), room)
    shares = zip(shared(frames or _FEWEST), shared(most), strict=True)
    return [Quota(min(share), share[1]) for share in shares]


class Pacer:
    """Ends an interval at each stride, as the frames go by, so that they are decoded only once.

    If the pace so far would miss the quota, the stride is made as much shorter or longer.
    """

    def __init__(self, clip: Clip, quota: Quota) -> None:
        self._clip, self._quota = clip, quota
        self._ended, self._start, self._strides = 0, 0, 0.0  # all before the present interval

    def starts_interval(self, number: int, shift: float) -> bool:
        """Whether this frame does, given the view's shift since the present interval started."""
        length, tick = self._clip.length, self._clip.seconds / self._clip.length
        fewest, most = (count - self._ended for count in self._quota)  # with the present one
        if not (frames := number - self._start) or most <= 1:
            return False
        strides = shift / _STRIDE_SHIFT + frames * tick / _STRIDE_SECONDS
        assumed = max(_SETTLING * length - number, 0)
        pace = (self._strides + strides + _USUAL_PACE * tick * assumed) / (number + assumed)
        left = strides + pace * max(length - number, 1)
        stride = left / min(max(left, fewest), most)
        # To the nearest frame, so that a low frame rate does not lengthen the stride.
        if starts := strides * (1 + 0.5 / frames) >= stride or length - number < fewest:
            self._ended, self._start = self._ended + 1, number
            self._strides += strides
        return starts
