"""A video of a model, along an orbit or along a path through a capture's cameras."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from splatwise.captures import Camera, Capture, View
from splatwise.captures.folders import examples
from splatwise.captures.panoramas import one_per_photo
from splatwise.captures.strays import eyes_of, remote
from splatwise.core.names import natural_key
from splatwise.core.ranges import check_range
from splatwise.core.splats import Splats, Vector, Viewpoint, rebased
from splatwise.editing.camera_path import CameraPath, upright_camera
from splatwise.editing.default_path import default_path
from splatwise.editing.framing import orbit_around
from splatwise.editing.keyframes import KeyframePath
from splatwise.editing.orbit import Orbit
from splatwise.rendering.frames import BLACK, FrameRenderer, Pixels

_FPS, _ORBIT_SECONDS, _ORBIT_SIZE = 30, 6, (960, 720)
_KEYFRAME_SECONDS = 2.0  # from each to the next
_PATH_SPEED = 0.7  # `CameraPath.length` per second
_PATH_SECONDS = 2, 40  # the shortest and the longest
_LIMITS = {"frames": 10_000, "width": 16_384, "height": 16_384, "fps": 240}


@dataclass(frozen=True)
class VideoSettings:
    """A setting that is None takes the default of the orbit or the path."""

    frames: int | None = None
    width: int | None = None
    height: int | None = None
    fps: int | None = None
    background: Vector = BLACK
    distance: float | None = None  # of an orbit, from its target
    elevation: float | None = None  # of an orbit, in degrees
    even_sides: bool = False  # round the sides that are None to even numbers, as H.264 needs

    def __post_init__(self) -> None:
        for name, most in _LIMITS.items():
            check_range(name, getattr(self, name), 1, most)
        check_range("background", self.background, 0, 1)
        check_range("distance", self.distance, 1e-12, 1e12)
        check_range("elevation", self.elevation, -90, 90)

    def size(self, default: tuple[int, int]) -> tuple[int, int]:
        """A side that is None keeps the aspect ratio of `default`."""
        zoom = self.width / default[0] if self.width else (self.height or default[1]) / default[1]
        step, most = 2 if self.even_sides else 1, _LIMITS["width"]
        width, height = (min(max(round(zoom * side / step), 1) * step, most) for side in default)
        return self.width or width, self.height or height


@dataclass(frozen=True)
class Video:
    """A frame for each camera, rendered as it is iterated over."""

    renderer: FrameRenderer
    cameras: Sequence[Camera]
    fps: int = _FPS
    background: Vector = BLACK

    @property
    def size(self) -> tuple[int, int]:
        return self.cameras[0].width, self.cameras[0].height

    def __len__(self) -> int:
        return len(self.cameras)

    def __iter__(self) -> Iterator[Pixels]:
        for camera in self.cameras:
            yield self.renderer.draw(camera, background=self.background)


def render_video(
    splats: Splats,
    settings: VideoSettings,
    capture: Capture | None = None,
    keyframes: Sequence[Viewpoint] = (),
) -> Video:
    """Follow the capture's cameras or the key frames, or else a path that suits the model.

    A single frame is of the opening view.
    """
    path: Orbit | KeyframePath | CameraPath
    if capture is None:
        orbit = orbit_around(splats)
        if keyframes:
            path = KeyframePath(keyframes, orbit.up)
        else:
            path = orbit if settings.frames == 1 else default_path(splats)
        if (settings.distance, settings.elevation) != (None, None):
            elevation = None if settings.elevation is None else math.radians(settings.elevation)
            path = (path if isinstance(path, Orbit) else orbit).placed(settings.distance, elevation)
        scale, size, seconds = orbit.distance, settings.size(_ORBIT_SIZE), float(_ORBIT_SECONDS)
        if isinstance(path, KeyframePath):
            seconds = _KEYFRAME_SECONDS * max(len(path.views) - 1, 1)
    else:
        splats, scale = rebased(splats, capture.origin), capture.scale
        stops = [*map(upright_camera, _stops(capture))]
        path = CameraPath(stops, scale)
        size = settings.size((stops[0].width, stops[0].height))
        seconds = min(max(path.length / _PATH_SPEED, _PATH_SECONDS[0]), _PATH_SECONDS[1])
    fps = settings.fps or _FPS
    cameras = path.cameras(
        settings.frames or min(math.ceil(seconds * fps), _LIMITS["frames"]), *size
    )
    return Video(FrameRenderer(splats, scale), cameras, fps, settings.background)


def _stops(capture: Capture) -> list[View]:
    """In the order of their names, less any so far off that the film would be the way there."""
    views = sorted(one_per_photo(capture.views), key=lambda view: natural_key(view.name))
    far = remote(eyes_of([view.camera for view in views]), capture.points)
    if names := [views[index].name for index in far.nonzero()[0]]:
        message = f"the path leaves out cameras that lie far from the others: {examples(names)}"
        warnings.warn(message, stacklevel=3)
    return [views[index] for index in (~far).nonzero()[0]]
