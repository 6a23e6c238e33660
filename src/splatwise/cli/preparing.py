"""The commands that prepare a capture for training."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import tyro

from splatwise.cli.flags import Output, Switch
from splatwise.training.config import TrainConfig


def poses(
    source: Annotated[Path, tyro.conf.arg(metavar="PHOTOS|VIDEO")],
    /,
    output: Output,
    lens: Literal["perspective", "fisheye"] | None = None,
    frames: int | None = None,
    max_size: int | None = None,
    overwrite: Switch = False,
) -> None:
    """Find where photos, or a video's frames, were taken from. `train` does this when it must.

    Args:
        source: A folder of photos, or a video.
        output: Becomes a COLMAP capture, with `images` and `sparse`.
        lens: The kind of lens to solve for. By default, perspective.
        frames: How many of a video's frames to keep. By default two a second, from 60 to 300.
        max_size: Keep photos this many pixels long, if that is more than the usual 1600.
        overwrite: Replace poses in the output folder that came from other input.
    """
    from splatwise.training.run.preparing import solve_poses

    config = TrainConfig(lens=lens, frames=frames, max_size=max_size)
    solve_poses(source, output, config, overwrite=overwrite)
    print(f"{output} is a capture: `splatwise train` takes it as it is.")


COMMANDS: dict[str, Callable[..., None]] = {"poses": poses}
