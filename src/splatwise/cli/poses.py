"""`splatwise poses`: structure from motion (SfM) alone."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from splatwise.cli.flags import Output, Switch
from splatwise.core.errors import InputError
from splatwise.core.files import check_exists
from splatwise.core.output import POSES_REPORT, locked
from splatwise.core.progress import progress, say

if TYPE_CHECKING:
    from splatwise.sfm.folder import SfmOptions, SfmResult


def poses(
    source: Annotated[Path, tyro.conf.arg(metavar="PHOTOS|VIDEO")],
    /,
    output: Output,
    lens: Literal["perspective", "fisheye", "equirectangular"] | None = None,
    frames: int | None = None,
    max_size: int | None = None,
    overwrite: Switch = False,
    gcp: Annotated[Path | None, tyro.conf.arg(metavar="gcp_list.txt")] = None,
    crs: str | None = None,
) -> None:
    """Find where photos, or a video's frames, were taken from. `train` does this when it must.

    Args:
        source: A video, a folder of photos or videos, or a zip of one.
        output: Becomes a COLMAP capture, with `images` and `sparse`.
        lens: The kind of lens to solve for. By default perspective, unless the files say 360.
        frames: How many frames of video to pose. By default as many as the camera's movement needs.
        max_size: Keep photos this many pixels long, if that is more than the usual 1600.
        overwrite: Replace poses in the output folder that came from other input.
        gcp: Ground control points, in OpenDroneMap's format.
        crs: With GPS or --gcp: the coordinate system, such as EPSG:25832. By default, UTM.
    """
    check_exists(source, gcp)
    with locked(output):
        from splatwise.sfm.folder import SfmOptions

        options = SfmOptions(lens=lens, frames=frames, max_size=max_size, gcp=gcp, crs=crs)
        result = solve_poses(source, output, options, overwrite=overwrite)
    print(f"{output} is a capture: `splatwise train` takes it as it is.")
    warn_again(result, output)


def solve_poses(
    source: Path, folder: Path, options: "SfmOptions", *, overwrite: bool
) -> "SfmResult":
    """Make the locked `folder` a capture of the photos or video at `source`; say how it went."""
    from splatwise.captures.kinds import identify
    from splatwise.sfm.folder import reconstruct_into

    kind, inner = identify(source)
    if kind.posed:
        raise InputError(
            f"{source} has its poses already, in a {kind.value}; "
            "to solve them anew, name the folder that holds only its photos"
        )
    result = reconstruct_into(folder, kind, inner, options, progress, overwrite=overwrite)
    start = "Using the poses saved in the output folder:" if result.reused else "Posed"
    say(f"{start} {result.registered} of {result.photos} photos.")
    if result.coordinates:
        say(result.coordinates)
    return result


def warn_again(result: "SfmResult", folder: Path) -> None:
    """At the end of a run, whose first warnings may have scrolled away."""
    if result.lost_much:
        where = f": {folder / POSES_REPORT} says why" * (folder / POSES_REPORT).exists()
        warnings.warn(
            f"{result.photos - result.registered} of the {result.photos} photos have no pose, so "
            f"what only they show is missing{where}",
            stacklevel=2,
        )
