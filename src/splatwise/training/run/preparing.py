"""From whatever a run is given to a posed capture."""

from pathlib import Path

from splatwise.captures.kinds import identify
from splatwise.core import ranks
from splatwise.core.errors import InputError
from splatwise.core.output import check_output
from splatwise.core.progress import progress, say
from splatwise.sfm.folder import RECORD, Request, pose_into
from splatwise.training.config import TrainConfig


def posed_capture(source: Path, folder: Path, config: TrainConfig, *, overwrite: bool) -> Path:
    """`source` if it has poses; else `folder`, once they are solved. Every rank must call this."""
    kind, _ = identify(source)
    if not kind.posed:
        with ranks.together():
            if ranks.is_first():
                solve_poses(source, folder, config, overwrite=overwrite)
        return folder
    for name in ("lens", "frames"):
        # A run's settings may well be used again on the capture that it solved.
        if getattr(config, name) and not (source / RECORD).exists():
            raise InputError(f"{name} has no effect, as {source} has its poses already")
    return source


def solve_poses(source: Path, folder: Path, config: TrainConfig, *, overwrite: bool) -> None:
    """Make `folder` a capture of the bare photos or the video at `source`, and say how it went."""
    kind, inner = identify(source)
    if kind.posed:
        raise InputError(
            f"{source} has its poses already, in a {kind.value}; "
            "to solve them anew, name the folder that holds only its photos"
        )
    check_output(folder, (), overwrite=overwrite)
    request = Request(lens=config.lens, frames=config.frames, max_size=config.max_size)
    posed = pose_into(folder, kind, inner, request, progress, overwrite=overwrite)
    start = f"Using the poses saved in {folder}:" if posed.reused else "Posed"
    say(f"{start} {posed.registered} of {posed.photos} photos.")
