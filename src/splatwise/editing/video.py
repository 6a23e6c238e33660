"""`render`: a model filmed along an orbit or along a capture's cameras."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from splatwise.captures import Camera, Capture
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.output import check_output, make_writable
from splatwise.core.progress import progress
from splatwise.core.splats import Splats, Vector
from splatwise.core.transform import rebased
from splatwise.editing.camera_path import CameraPath, as_shown
from splatwise.editing.frame_files import FRAME_FILES, write_frames, write_mp4
from splatwise.editing.framing import orbit_around
from splatwise.editing.orbit import Orbit
from splatwise.rendering.frames import BLACK, FrameRenderer, Pixels

_FPS, _ORBIT_SECONDS, _ORBIT_SIZE = 30, 6, (960, 720)
_PATH_PACE, _PATH_SECONDS = 0.7, (2, 40)  # `CameraPath.length` per second; the shortest and longest
_LIMITS = {"frames": 10_000, "width": 16_384, "height": 16_384, "fps": 240}
_OTHER_FILMS = (".avi", ".gif", ".jpeg", ".jpg", ".mkv", ".mov", ".png", ".webm", ".webp")


@dataclass(frozen=True)
class VideoSettings:
    """What to write, checked before any work is done. What is None is left to the route."""

    output: Path  # an MP4 file or a folder
    frames: int | None = None
    width: int | None = None
    height: int | None = None
    fps: int | None = None
    background: Vector = BLACK
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name, most in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not 1 <= value <= most:
                raise InputError(f"{name} must be from 1 to {most:,}, not {value}")
        if not all(0 <= value <= 1 for value in self.background):
            raise InputError(f"background must be from 0 to 1, not {self.background}")
        if self.is_video:
            self._check_video()
        elif self.output.suffix.lower() in _OTHER_FILMS:
            raise InputError(f"cannot write {self.output}: the output is an .mp4 file or a folder")
        elif self.fps is not None:
            raise InputError("fps has no effect unless the output is an .mp4 file")
        else:
            check_output(self.output, [FRAME_FILES], overwrite=self.overwrite)

    @property
    def is_video(self) -> bool:
        return self.output.suffix.lower() == ".mp4"

    def size(self, usual: tuple[int, int]) -> tuple[int, int]:
        """A side that was left open keeps the `usual` proportions."""
        zoom = self.width / usual[0] if self.width else (self.height or usual[1]) / usual[1]
        step, most = 2 if self.is_video else 1, _LIMITS["width"]
        width, height = (min(max(round(zoom * side / step), 1) * step, most) for side in usual)
        return self.width or width, self.height or height

    def _check_video(self) -> None:
        extras.require("video", "writing an MP4")
        if odd := [side for side in (self.width, self.height) if side and side % 2]:
            raise InputError(f"the width and height of an MP4 must be even, not {odd[0]}")
        if self.output.is_dir():
            raise InputError(f"{self.output} is a folder, but an MP4 is a file")
        if self.output.exists() and not self.overwrite:
            raise InputError(f"{self.output} exists: choose another name, or pass --overwrite")


def render_video(film: VideoSettings, splats: Splats, capture: Capture | None = None) -> int:
    """Write the film, along the capture's cameras if there is one. Return the number of frames."""
    route: Orbit | CameraPath
    if capture is None:
        route = orbit_around(splats)
        scale, size, seconds = route.distance, film.size(_ORBIT_SIZE), float(_ORBIT_SECONDS)
    else:
        splats, scale = rebased(splats, capture.origin), capture.scale
        stops = [*map(as_shown, capture.views)]
        route, size = CameraPath(stops, scale), film.size((stops[0].width, stops[0].height))
        seconds = min(max(route.length / _PATH_PACE, _PATH_SECONDS[0]), _PATH_SECONDS[1])
    fps = film.fps or _FPS
    cameras = route.cameras(film.frames or math.ceil(seconds * fps), *size)

    make_writable(film.output.parent if film.is_video else film.output)
    with closing(painted(FrameRenderer(splats, scale), cameras, film.background)) as frames:
        if film.is_video:
            write_mp4(film.output, frames, size, fps)
        else:
            write_frames(film.output, frames)
    return len(cameras)


def painted(
    renderer: FrameRenderer, cameras: Sequence[Camera], background: Vector = BLACK
) -> Generator[Pixels, None, None]:
    with progress("Rendering", len(cameras)) as advance:
        for camera in cameras:
            yield renderer.paint(camera, background=background)
            advance("")
