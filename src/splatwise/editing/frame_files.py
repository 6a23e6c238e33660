"""Pictures in order as files: numbered images, an MP4 or an animation."""

from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image

from splatwise.core.files import atomic_write
from splatwise.core.pictures import write_png
from splatwise.rendering.frames import Pixels

FRAME_FILES = "frame_[0-9][0-9][0-9][0-9].png"

_QUALITY = 92  # of a JPEG or a WebP
_H264 = {"crf": "18", "preset": "veryfast"}
_BT709 = 1  # in FFmpeg's lists of matrices, primaries and transfer curves alike


def write_frames(folder: Path, frames: Iterable[Pixels]) -> None:
    # One thread takes as long to compress a frame as two or three take to draw it.
    threads = torch.get_num_threads()
    writing: deque[Future[None]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for index, pixels in enumerate(frames):
            path = folder / f"frame_{index:04d}.png"
            writing.append(pool.submit(write_png, path, Image.fromarray(pixels)))
            if len(writing) > threads:
                writing.popleft().result()
    for last in writing:
        last.result()


def write_still(path: Path, pixels: Pixels) -> None:
    with atomic_write(path) as file:
        kind = Image.registered_extensions()[path.suffix.lower()]
        Image.fromarray(pixels).save(file, kind, quality=_QUALITY)


def write_mp4(path: Path, frames: Iterable[Pixels], size: tuple[int, int], fps: int) -> None:
    """H.264 in 4:2:0, which everything plays, and which needs even sides."""
    import av

    with atomic_write(path) as file, av.open(file, "w", "mp4") as video:
        stream = video.add_stream("h264", fps, _H264)
        stream.width, stream.height = size
        stream.pix_fmt = "yuv420p"
        # Untagged, players would guess the colour matrix from the size.
        codec = stream.codec_context
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            video.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        video.mux(stream.encode())


def write_webp(path: Path, pictures: Sequence[Image.Image], milliseconds: list[int]) -> None:
    first, *rest = pictures
    with atomic_write(path) as file:
        first.save(file, "WEBP", save_all=True, append_images=rest, duration=milliseconds, method=4)
