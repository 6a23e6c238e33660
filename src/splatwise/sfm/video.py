"""Choosing a video's frames: the sharpest in each of a number of equal intervals."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from splatwise.captures.photos import Pixels, Size, bounded
from splatwise.core.errors import InputError
from splatwise.sfm.hdr import HLG, PQ, tone_mapped

_PER_SECOND, _FEWEST, _MOST = 2, 60, 300  # frames, unless their number is given
_JUDGED_AT = 960  # pixels along the longer side; any finer is mostly noise
_STILL = 1.0  # mean change in grey levels, under which the camera has not moved
_MOST_PIXELS = 1 << 27  # four times 8K
# Not playlists and scripts, which FFmpeg would follow to other files and to the network.
_CONTAINERS = "asf,avi,matroska,mov,mpeg,mpegts,mxf"


class Video:
    def __init__(self, path: Path, frames: int | None) -> None:
        self._path = path
        with self._opened() as (container, stream):
            # Counted, as a header's figure may be missing, or be that of the file before a cut.
            packets = container.demux(stream)
            self._length = sum(bool(packet.size) and not packet.is_discard for packet in packets)
            seconds = self._length / float(stream.average_rate or stream.guessed_rate or 30)
        usual = min(max(round(_PER_SECOND * seconds), _FEWEST), _MOST)
        self.intervals = min(frames or usual, self._length)

    def stills(self, longest: int) -> Iterator[tuple[int, Pixels | None]]:
        """Each interval's sharpest frame, by number: upright sRGB, or None if nothing has moved."""
        judge, converter = VideoReformatter(), VideoReformatter()
        last: NDArray[np.float32] = np.empty(0, np.float32)

        def judged(frame: av.VideoFrame) -> tuple[av.VideoFrame, NDArray[np.float32]]:
            size = bounded((frame.width, frame.height), _JUDGED_AT)
            grey = judge.reformat(frame, *size, "gray", interpolation="AREA")
            return frame, grey.to_ndarray().astype(np.float32)

        with self._opened() as (container, stream):
            stream.thread_type = "AUTO"
            frames = enumerate(map(judged, container.decode(stream)))
            for _, interval in groupby(frames, lambda item: self._interval_of(item[0])):
                number, (frame, grey) = max(interval, key=lambda item: _sharpness(item[1][1]))
                if grey.shape == last.shape and np.abs(grey - last).mean() < _STILL:
                    yield number, None
                    continue
                last = grey
                shown = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
                yield number, _to_srgb(converter, frame, bounded(shown, longest))

    def _interval_of(self, number: int) -> int:
        return min(number * self.intervals // self._length, self.intervals - 1)

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        # An absolute path, so that a colon in the name is not read as a protocol.
        name, options = str(self._path.absolute()), {"format_whitelist": _CONTAINERS}
        try:
            with av.open(name, container_options=options, metadata_errors="replace") as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                    raise InputError(f"{self._path} holds no video that can be decoded")
                stream.codec_context.options = {"max_pixels": str(_MOST_PIXELS)}
                yield container, stream
        except av.FFmpegError as error:
            raise InputError(f"{self._path}: cannot read this video: {error.strerror}") from error


def _sharpness(grey: NDArray[np.float32]) -> float:
    """The energy of the Laplacian, which blur takes away."""
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    return float(np.square(around - 4 * grey[1:-1, 1:-1]).sum())


def _to_srgb(converter: VideoReformatter, frame: av.VideoFrame, size: Size) -> Pixels:
    # By way of 16 bits, in which FFmpeg's scaler interpolates the chroma and rounds only once.
    signal = converter.reformat(frame, *size, "rgb48le", interpolation="LANCZOS").to_ndarray()
    if frame.color_trc in (PQ, HLG):
        pixels = tone_mapped(signal.astype(np.uint16), frame.color_trc)
    else:
        pixels = np.rint(signal / np.float32(257)).astype(np.uint8)
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))
