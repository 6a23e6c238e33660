"""`splatwise render`."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from splatwise.cli.flags import Axis, Color, Length, ModelPath, Switch
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.files import check_exists
from splatwise.core.output import locked_file, replacing
from splatwise.core.progress import progress

if TYPE_CHECKING:
    from splatwise.editing.video import Video, VideoSettings
    from splatwise.rendering.frames import Pixels

_FolderOrVideo = Annotated[Path, tyro.conf.arg(aliases=["-o"], metavar="FOLDER|FILE")]

# An output with one of these endings was surely not meant to be a folder.
_OTHER_MEDIA = (".avi", ".gif", ".mkv", ".mov", ".webm")
_WEBP_SIDE = 16_383
_STILLS = (".jpeg", ".jpg", ".png", ".webp")


def render(
    model: ModelPath,
    /,
    output: _FolderOrVideo = Path("frames"),
    capture: Annotated[Path | None, tyro.conf.arg(metavar="CAPTURE")] = None,
    frames: int | None = None,
    width: int | None = None,
    height: int | None = None,
    fps: int | None = None,
    background: Color = (0.0, 0.0, 0.0),
    up: Axis = None,
    antialiased: Switch = False,
    overwrite: Switch = False,
    keyframes: Annotated[Path | None, tyro.conf.arg(metavar="FILE.json")] = None,
    distance: Length = None,
    elevation: Annotated[float | None, tyro.conf.arg(metavar="DEGREES")] = None,
) -> None:
    """Film a model, or take one picture of it.

    Args:
        model: A splat file in any format, or a run's folder.
        output: An .mp4 video, a .png, .jpg or .webp picture, or a folder for numbered frames.
        capture: Follow a smooth path through this capture's cameras. By default the path suits
            the scene: round an object, inside a room, or high over a flight.
        frames: By default, 6 seconds' worth for an orbit; for a path, according to its length.
        width: In pixels. By default, 960 for an orbit and that of the photos for a path.
        height: In pixels. Given only one side, the other keeps the default proportions.
        fps: Frames per second of an MP4; 30 by default.
        background: What lies behind the model, from 0 to 1.
        up: The orbit's axis, as in --up=-y. By default as the file says, or else guessed.
        antialiased: For a model that was trained so, if its file does not say that.
        overwrite: Replace an earlier video, or earlier frames in the output folder.
        keyframes: Pass through these views, as the viewer saves them.
        distance: Orbit this far from the opening view's target, in the model's units.
        elevation: Orbit this high above the target's level, from -90 to 90.
    """
    if capture and up:
        raise InputError("up has no effect on a path, which is held as the capture's cameras were")
    if [bool(capture), bool(keyframes), (distance, elevation) != (None, None)].count(True) > 1:
        raise InputError(
            "capture, keyframes, and distance or elevation each set the path; pass one"
        )

    is_mp4, is_still = output.suffix.lower() == ".mp4", output.suffix.lower() in _STILLS
    if output.suffix.lower() == ".webp" and max(width or 0, height or 0) > _WEBP_SIDE:
        raise InputError(f"a WebP picture is at most {_WEBP_SIDE:,} pixels a side")
    if is_still and frames is not None:
        raise InputError("frames has no effect on a single picture")
    if is_mp4:
        extras.require("video", "writing an MP4")
    elif output.suffix.lower() in _OTHER_MEDIA:
        raise InputError(
            f"cannot write {output}: the output is a picture, an .mp4 file or a folder"
        )
    elif fps is not None:
        raise InputError("fps has no effect unless the output is an .mp4 file")
    check_exists(model, capture, keyframes)

    from splatwise.captures import load_capture
    from splatwise.captures.landmarks import check_poses
    from splatwise.editing.frame_files import FRAME_FILES, write_frames, write_mp4, write_still
    from splatwise.editing.keyframes import read_keyframes
    from splatwise.editing.opening import open_model
    from splatwise.editing.video import VideoSettings, render_video

    settings = VideoSettings(
        1 if is_still else frames, width, height, fps, background, distance, elevation, is_mp4
    )
    with (
        _replacing_file(output, settings, overwrite)
        if is_mp4 or is_still
        else replacing(output, [FRAME_FILES], overwrite=overwrite)
    ) as target:
        splats, photos = open_model(model, up=up, antialiased=antialiased), None
        if capture:
            photos = load_capture(capture)
            check_poses(splats, photos, model, capture)
        views = read_keyframes(keyframes, splats.origin) if keyframes else ()
        video = render_video(splats, settings, photos, views)
        with closing(with_progress(video)) as rendered:
            if is_mp4:
                write_mp4(target, rendered, video.size, video.fps)
            elif is_still:
                write_still(target, *rendered)
            else:
                write_frames(target, rendered)
    print(f"Wrote {output}" if is_still else f"Wrote {len(video):,} frames to {output}")


def with_progress(video: "Video") -> Generator["Pixels", None, None]:
    with progress("Rendering", len(video)) as advance:
        for frame in video:
            yield frame
            advance("")


@contextmanager
def _replacing_file(path: Path, settings: "VideoSettings", overwrite: bool) -> Iterator[Path]:
    odd = [side for side in (settings.width, settings.height) if side and side % 2]
    if odd and settings.even_sides:
        raise InputError(f"the width and height of an MP4 must be even, not {odd[0]}")
    if path.is_dir():
        raise InputError(f"{path} is a folder, but a video or a picture is a file")
    with locked_file(path):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists: choose another name, or pass --overwrite")
        yield path
