"""Reading a video's frames, and choosing the sharpest of each interval."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from splatwise.captures.color import cicp_conversion
from splatwise.captures.hdr import HLG, PQ, tone_mapped
from splatwise.captures.photos import Pixels, Size, bounded
from splatwise.core.errors import InputError
from splatwise.sfm.pacing import Pacer, Quota

_JUDGED_AT = 960  # pixels along the longer side; any finer is mostly noise
_STILL = 1.0  # mean change in grey levels, under which the camera has not moved
_MOST_SPOILED = 0.25  # of a video: what one bad packet may cost
_MOST_PIXELS = 1 << 27  # four times 8K
# Not playlists and scripts, which FFmpeg would follow to other files and to the network.
_CONTAINERS = "asf,avi,matroska,mov,mpeg,mpegts,mxf"

Advance = Callable[[str], None]  # a stage of progress
Still = tuple[int, Pixels]  # a frame's number, and its picture as upright sRGB


class _Candidate(NamedTuple):
    interval: int
    number: int
    frame: av.VideoFrame
    grey: NDArray[np.uint8]


class Video:
    """Choosing stills decodes it once, and calls `advance` for each frame."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as (container, stream):
            # Counted, as a header's figure may be missing, or be that of the file before a cut.
            packets = self._packets(container, stream)
            is_key = [packet.is_keyframe for packet in packets if not packet.is_discard]
            self.length = len(is_key)
            self._keyframes: list[int] = [*np.flatnonzero(is_key).tolist(), self.length]
            self.seconds = self.length / float(stream.average_rate or stream.guessed_rate or 30)
            self._aspect = stream.sample_aspect_ratio or 1
        self._judge, self._converter = VideoReformatter(), VideoReformatter()
        if not self.length:
            raise InputError(f"{path}: cannot read this video: it has no frames")

    @property
    def is_equirectangular(self) -> bool:
        """Whether its spherical metadata says so."""
        with closing(self._frames()) as frames:
            mappings = [frame.side_data.get("SPHERICAL") for _, frame in islice(frames, 1)]
        return any(x is not None and bytes(x)[:4] == bytes(4) for x in mappings)  # projection 0

    def stills(self, quota: Quota, longest: int, advance: Advance) -> Iterator[Still]:
        """One for each stride of the camera's, unless nothing has moved since the last."""
        from splatwise.sfm.odometer import Odometer  # needs OpenCV, which saved poses do not

        def candidates() -> Iterator[_Candidate]:
            odometer, pacer, interval = Odometer(), Pacer(self, quota), 0
            for number, frame in self._frames():
                if pacer.starts_interval(number, odometer.follow(grey := self._grey(frame))):
                    odometer.reset()
                    interval += 1
                yield _Candidate(interval, number, frame, grey)
                advance("")

        last: NDArray[np.float32] = np.empty(0, np.float32)
        with self._named_errors():
            for _, number, frame, grey in _sharpest(candidates()):
                if grey.shape != last.shape or np.abs(grey - last).mean() >= _STILL:
                    last = grey.astype(np.float32)
                    yield number, self._picture(frame, longest)

    def stills_in(self, spans: Sequence[range], longest: int, advance: Advance) -> Iterator[Still]:
        """One from each span of frame numbers. The spans are in order."""
        intervals = {number: interval for interval, span in enumerate(spans) for number in span}

        def candidates() -> Iterator[_Candidate]:
            for number, frame in self._frames() if spans else ():
                if number in intervals:
                    yield _Candidate(intervals[number], number, frame, self._grey(frame))
                advance("")
                if number >= spans[-1][-1]:
                    return

        with self._named_errors():
            for _, number, frame, _ in _sharpest(candidates()):
                yield number, self._picture(frame, longest)

    def _grey(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        size = bounded((frame.width, frame.height), _JUDGED_AT)
        grey = self._judge.reformat(frame, *size, "gray", interpolation="AREA")
        return np.asarray(grey.to_ndarray(), np.uint8)

    def _picture(self, frame: av.VideoFrame, longest: int) -> Pixels:
        shown = round(frame.width * self._aspect), frame.height
        return _to_srgb(self._converter, frame, bounded(shown, longest))

    def _frames(self) -> Generator[tuple[int, av.VideoFrame], None, None]:
        """Those that are sound, by number."""
        done = 0
        with self._opened() as (container, stream), suppress(av.FFmpegError):
            stream.thread_type = "AUTO"
            for frame in container.decode(stream):
                if frame.is_corrupt:
                    break
                yield done, frame
                done += 1
            else:
                if done >= self.length:
                    return
        # Threads report a bad packet late, or not at all, and lose the frames that were under way.
        yield from ((number, frame) for number, frame in self._salvaged() if number >= done)

    def _salvaged(self) -> Iterator[tuple[int, av.VideoFrame]]:
        """The frames that no bad packet has spoiled, as one thread decodes them."""
        number, kept, bad, spoiled = 0, 0, 0, False
        with self._opened() as (container, stream):
            stream.thread_type = "NONE"
            for packet in chain(self._packets(container, stream), [None]):  # None drains it
                try:
                    frames = stream.decode(packet)
                except av.FFmpegError:
                    # The frames up to the next keyframe lean on this one. If they are many, they
                    # are better kept as the decoder patches them.
                    wait = self._keyframe_from(number + 1) - number - 1
                    frames, spoiled = [], wait <= _MOST_SPOILED * self.length
                    number, bad = number + 1, bad + 1
                for frame in frames:
                    if spoiled and frame.key_frame:  # the decoder may have dropped some unsaid
                        number, spoiled = self._keyframe_from(number), False
                    if not spoiled and not frame.is_corrupt:
                        yield number, frame
                        kept += 1
                    number += 1
        if not kept:
            raise InputError(f"{self.path}: cannot read this video: no frame can be decoded")
        if bad or kept < number:
            warnings.warn(
                f"{self.path} is damaged: going on without {number - kept:,} of its {number:,} "
                "frames; those next to them may be smeared",
                stacklevel=2,
            )

    def _keyframe_from(self, number: int) -> int:
        return next((key for key in self._keyframes if key >= number), number)

    def _packets(
        self, container: InputContainer, stream: av.VideoStream
    ) -> Iterator["av.Packet[av.VideoStream]"]:
        try:
            yield from (packet for packet in container.demux(stream) if packet.size)
        except av.FFmpegError as error:
            message = f"{self.path} cannot be read to its end ({error.strerror}); using its start"
            warnings.warn(message, stacklevel=1)

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        # An absolute path, so that a colon in the name is not read as a protocol.
        name, options = str(self.path.absolute()), {"format_whitelist": _CONTAINERS}
        with (
            self._named_errors(),
            av.open(name, container_options=options, metadata_errors="replace") as container,
        ):
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise InputError(f"{self.path} holds no video that can be decoded")
            stream.codec_context.options = {"max_pixels": str(_MOST_PIXELS)}
            yield container, stream

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise InputError(f"{self.path}: cannot read this video: {error.strerror}") from error


def _sharpest(candidates: Iterable[_Candidate]) -> Iterator[_Candidate]:
    for _, interval in groupby(candidates, lambda candidate: candidate.interval):
        yield max(interval, key=lambda candidate: _sharpness(candidate.grey.astype(np.float32)))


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
        if conversion := cicp_conversion(frame.color_primaries, frame.color_trc):
            pixels = np.asarray(conversion(Image.fromarray(pixels)))
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))
