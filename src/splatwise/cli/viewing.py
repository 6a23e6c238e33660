"""The commands that draw a model."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import tyro

from splatwise.cli.flags import LOOPBACK, Output, Switch
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.output import METRICS
from splatwise.training.config import TrainConfig, check_together

Model = Annotated[Path, tyro.conf.arg(metavar="MODEL")]
FolderOrVideo = Annotated[Path, tyro.conf.arg(aliases=["-o"], metavar="FOLDER|FILE.mp4")]
Axis = Literal["x", "y", "z", "-x", "-y", "-z"] | None
Color = Annotated[tuple[float, float, float], tyro.conf.arg(metavar="R G B")]


def view(
    model: Model,
    /,
    up: Axis = None,
    antialiased: Switch = False,
    host: str = LOOPBACK,
    port: int | None = None,
) -> None:
    """Look round a model in a browser.

    Args:
        model: A splat file in any format, or a run's folder.
        up: The axis that points up, as in --up=-y. By default as the file says, or else guessed.
        antialiased: For a model that was trained so, if its file does not say that.
        host: The address to serve on. With 0.0.0.0, anyone on the network can look.
        port: By default, the first that is free from 8080 on.
    """
    extras.require("viewer", "the viewer")
    from splatwise.editing.opening import open_model
    from splatwise.viewer.page import show_model
    from splatwise.viewer.server import Address

    address = Address(host, port)
    splats = open_model(model, up=up, antialiased=antialiased)
    with suppress(KeyboardInterrupt):  # the usual way to end it
        show_model(splats, model.absolute().name, address)


def render(
    model: Model,
    /,
    output: FolderOrVideo = Path("frames"),
    capture: Annotated[Path | None, tyro.conf.arg(metavar="CAPTURE")] = None,
    frames: int | None = None,
    width: int | None = None,
    height: int | None = None,
    fps: int | None = None,
    background: Color = (0.0, 0.0, 0.0),
    up: Axis = None,
    antialiased: Switch = False,
    overwrite: Switch = False,
) -> None:
    """Film a model, along an orbit or through a capture's cameras.

    Args:
        model: A splat file in any format, or a run's folder.
        output: A video, or a folder for frame_0000.png and the rest.
        capture: Follow a smooth path through this capture's cameras, in place of an orbit.
        frames: By default, 6 seconds' worth for an orbit; for a path, according to its length.
        width: In pixels. By default, 960 for an orbit and that of the photos for a path.
        height: In pixels. Given only one side, the other keeps the default proportions.
        fps: Frames per second of an MP4; 30 by default.
        background: What lies behind the model, from 0 to 1.
        up: The orbit's axis, as in --up=-y. By default as the file says, or else guessed.
        antialiased: For a model that was trained so, if its file does not say that.
        overwrite: Replace an earlier video, or earlier frames in the output folder.
    """
    if capture and up:
        raise InputError("up has no effect on a path, which is held as the capture's cameras were")

    from splatwise.captures import load_capture
    from splatwise.editing.opening import open_model
    from splatwise.editing.video import VideoSettings, render_video

    film = VideoSettings(output, frames, width, height, fps, background, overwrite)
    splats = open_model(model, up=up, antialiased=antialiased)
    count = render_video(film, splats, load_capture(capture) if capture else None)
    print(f"Wrote {count:,} frames to {output}")


def evaluate(
    model: Model,
    capture: Annotated[Path, tyro.conf.arg(metavar="CAPTURE")],
    /,
    output: Output,
    background: Color = (0.0, 0.0, 0.0),
    masks: Path | None = None,
    mask_mode: Literal["ignore", "transparent"] = "ignore",
    max_size: int | None = None,
    antialiased: Switch = False,
    overwrite: Switch = False,
) -> None:
    """Score a model on every 8th photo of a capture: those that `train --eval` holds out.

    Args:
        model: A splat file in any format, or a run's folder, in the capture's coordinates.
        capture: Posed photos, or the output folder of a run that solved their poses.
        output: Where to write metrics.json, and each photo beside its render.
        background: What lies behind the model and behind transparent pixels, from 0 to 1.
        masks: A folder with an image for each photo, black where the photo is masked.
        mask_mode: Whether masked pixels are left out of the scores, or must show the background.
        max_size: Photos with a longer side than this, in pixels, are shrunk, as in training.
        antialiased: For a model that was trained so, if its file does not say that.
        overwrite: Replace earlier scores in the output folder.
    """
    config = TrainConfig(background=background, masks=masks, mask_mode=mask_mode)
    check_together(config)

    from splatwise.captures import load_capture
    from splatwise.editing.opening import open_model
    from splatwise.training.run.scoring import score_to_folder

    splats = open_model(model, antialiased=antialiased)
    photos = load_capture(capture, max_size=max_size)
    figures = score_to_folder(splats, photos, output, config, overwrite=overwrite)
    scores = "PSNR {psnr:.2f} dB, SSIM {ssim:.3f}".format_map(figures)
    print(f"Wrote {output / METRICS}: {scores} on {len(figures['views'])} held-out photos")


COMMANDS: dict[str, Callable[..., None]] = {"view": view, "render": render, "eval": evaluate}
