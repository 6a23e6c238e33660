"""More frames of a video, from where the solver has lost its way."""

from bisect import bisect
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path

from splatwise.sfm.child import Progress
from splatwise.sfm.gathering import MOST_PHOTOS, frame_name, frames_among
from splatwise.sfm.stills import camera_of, save_still

_AT_A_BORDER, _INSIDE = 3, 1  # new frames between two old ones
_SHARE, _ANYWAY = 0.5, 60  # the most new frames, as a share of a video's old ones, and outright


class Gaps:
    """`names` are of all that is in `images`, whose frames are at most `longest` pixels long."""

    def __init__(
        self,
        source: Path,
        videos: Sequence[Path],
        images: Path,
        names: Collection[str],
        longest: int,
        progress: Progress,
    ) -> None:
        self._source, self._images, self._longest = source, images, longest
        self._progress, self._room = progress, MOST_PHOTOS - len(names)
        self._frames = {video: frames_among(names, source, video) for video in videos}
        self._added: dict[str, str] = {}

    def fill(self, posed: Collection[str]) -> dict[str, str]:
        """Save the new frames. Returns the name of each, with that of one with the same lens."""
        for video, numbers in self._frames.items():
            most = min(max(round(_SHARE * len(numbers)), _ANYWAY), self._room - len(self._added))
            if spans := bridges(numbers, {*frames_among(posed, self._source, video)}, most):
                self._save(video, spans)
        return self._added

    def keep(self, posed: Collection[str]) -> list[str]:
        """Delete the new frames that were not posed, which are no loss, and name the others."""
        for name in self._added.keys() - posed:
            (self._images / name).unlink()
        return sorted(self._added.keys() & posed)

    def _save(self, video: Path, spans: Sequence[range]) -> None:
        from splatwise.sfm.video import Video

        old = self._frames[video]
        with self._progress("Choosing more frames", spans[-1].stop) as advance:
            for number, pixels in Video(video).stills_in(spans, self._longest, advance):
                name = frame_name(self._source, video, number)
                like = frame_name(self._source, video, old[bisect(old, number) - 1])
                save_still(self._images / name, pixels)
                if camera_of(self._images / name) == camera_of(self._images / like):
                    self._added[name] = like
                else:  # the video changes its size here
                    (self._images / name).unlink()


def bridges(numbers: Sequence[int], posed: Collection[int], most: int) -> list[range]:
    """Spans between the frames `numbers`, in order, each of which is to give one more.

    They are densest where posed frames border on the others, and on both sides, since a frame is
    posed by points that two posed ones see. If `most` are too few, the nearest to a border win.
    """
    links = list(pairwise(numbers))
    borders = [k for k, (a, b) in enumerate(links) if (a in posed) != (b in posed)]
    away = [min((abs(k - border) for border in borders), default=2) for k in range(len(links))]
    spans: list[range] = []
    for distance, (a, b) in sorted(zip(away, links, strict=True)):
        if distance <= 1 or a not in posed:
            spans += _between(a, b, _AT_A_BORDER if distance <= 1 else _INSIDE)
    return sorted(spans[:most], key=lambda span: span.start)


def _between(first: int, last: int, count: int) -> list[range]:
    """Evenly spaced, and half as long as their spacing, so that the frames chosen stay apart."""
    count = min(count, last - first - 1)
    spacing = (last - first) / (count + 1)
    reach = int(spacing / 4)
    middles = (first + int(k * spacing + 0.5) for k in range(1, count + 1))
    return [range(middle - reach, middle + reach + 1) for middle in middles]
