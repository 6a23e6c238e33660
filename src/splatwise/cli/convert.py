"""`splatwise convert`."""

from pathlib import Path
from typing import Annotated, Literal

import tyro
from rich import filesize

from splatwise.cli.flags import Box, Switch
from splatwise.core.files import check_exists

_Format = Literal[
    "ply", "ply_3dgs", "ply_compressed", "splat", "spz", "spz3", "sog", "glb", "gltf", "npz", "png"
]
_Triple = Annotated[tuple[float, float, float] | None, tyro.conf.arg(metavar="X Y Z")]

_SPZ_AXES = (
    "SPZ has y up, as its specification says. splat-transform 3 takes its axes for PLY's, "
    "so a model that passes between the two needs --rotate 180 0 0"
)


def convert(
    source: Annotated[Path, tyro.conf.arg(metavar="IN")],
    target: Annotated[Path, tyro.conf.arg(metavar="OUT")],
    /,
    drop_background: Switch = False,
    box: Box = None,
    sphere: Annotated[
        tuple[float, float, float, float] | None, tyro.conf.arg(metavar="X Y Z RADIUS")
    ] = None,
    min_opacity: Annotated[float | None, tyro.conf.arg(metavar="FLOAT")] = None,
    drop_strays: Switch = False,
    sh_degree: Annotated[int | None, tyro.conf.arg(metavar="INT")] = None,
    upright: Switch = False,
    rotate: _Triple = None,
    scale: Annotated[float | None, tyro.conf.arg(metavar="FLOAT")] = None,
    move: _Triple = None,
    format: Annotated[_Format | None, tyro.conf.arg(metavar="NAME")] = None,
    overwrite: Switch = False,
) -> None:
    """Write a model in another format, and trim or turn it on the way.

    The edits are made in the order in which they are listed here.

    Args:
        source: A splat file, or the folder of one.
        target: Ends in .ply, .compressed.ply, .splat, .spz, .sog, .glb, .gltf or .npz.
        drop_background: Drop the distant shell that holds the sky or a backdrop.
        box: Keep what lies between these two corners.
        sphere: Keep what lies in this sphere.
        min_opacity: Drop Gaussians fainter than this, from 0 to 1.
        drop_strays: Drop Gaussians that float alone.
        sh_degree: Drop the harmonics above this degree.
        upright: Turn the up direction that training recorded to where viewers expect it.
        rotate: Degrees about x, then y, then z.
        scale: A factor on all lengths.
        move: What to add to every position.
        format: Where OUT cannot say: ply_3dgs for viewers that need three scales, spz3 for older
            ones, or png or sog for a folder.
        overwrite: Replace OUT if it exists.
    """
    check_exists(source)

    from splatwise.core.output import locked_file
    from splatwise.editing.edits import Edits, edit
    from splatwise.formats.catalog import check_destination, format_of, load, save

    edits = Edits(
        drop_background,
        box,
        sphere,
        min_opacity,
        drop_strays,
        sh_degree,
        upright,
        rotate,
        scale,
        move,
    )
    with locked_file(check_destination(target, format, overwrite)):
        before = load(source)
        after, dropped = edit(before, edits)
        size = save(target, after, format=format, overwrite=overwrite)

    print(f"Read {len(before):,} Gaussians of SH degree {before.sh_degree}")
    for reason, count in dropped.items():
        print(f"Dropped {count:,} {reason}")
    if after.sh_degree < before.sh_degree:
        print(f"Dropped the SH above degree {after.sh_degree}")
    if len(after) < len(before):
        print(f"Kept {len(after):,}")
    print(f"Wrote {target}: {filesize.decimal(size)}")
    if ".spz" in (source.suffix.lower(), target.suffix.lower()):
        print(_SPZ_AXES)
    if after.flat and format_of(target, format) == "ply":
        print("Its discs have two scales; for Spark or three.js, write it with --format ply_3dgs")
