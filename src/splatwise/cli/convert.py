"""`splatwise convert`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal

import tyro
from rich import filesize

from splatwise.cli.flags import Box, Length, Switch
from splatwise.core.errors import InputError
from splatwise.core.files import check_exists

_Format = Literal[
    "ply", "ply_3dgs", "ply_compressed", "splat", "spz", "spz3", "sog", "glb", "gltf", "npz", "png"
]
_View = tuple[float, float, float, float, float, float, float]
_Count = Annotated[int | None, tyro.conf.arg(metavar="INT")]
_Triple = Annotated[tuple[float, float, float] | None, tyro.conf.arg(metavar="X Y Z")]

_SPZ_AXES = (
    "SPZ has y up, as its specification says. splat-transform 3 takes its axes for PLY's, "
    "so a model that passes between the two needs --rotate 180 0 0"
)


def convert(
    source: Annotated[Path, tyro.conf.arg(metavar="IN")],
    target: Annotated[Path, tyro.conf.arg(metavar="OUT")],
    /,
    join: Annotated[tuple[Path, ...], tyro.conf.arg(metavar="MODEL [MODEL ...]")] = (),
    capture: Annotated[Path | None, tyro.conf.arg(metavar="CAPTURE")] = None,
    drop_background: Switch = False,
    min_photos: _Count = None,
    box: Box = None,
    box_turn: _Triple = None,
    sphere: Annotated[
        tuple[float, float, float, float] | None, tyro.conf.arg(metavar="X Y Z RADIUS")
    ] = None,
    min_opacity: Annotated[float | None, tyro.conf.arg(metavar="FLOAT")] = None,
    max_radius: Length = None,
    drop_strays: Switch = False,
    max_gap: Length = None,
    antialiased: Switch = False,
    up: _Triple = None,
    view: Annotated[_View | None, tyro.conf.arg(metavar="X Y Z X Y Z DEGREES")] = None,
    sh_degree: _Count = None,
    max_gaussians: _Count = None,
    fine_tune: Switch = False,
    upright: Switch = False,
    rotate: _Triple = None,
    scale: Annotated[float | None, tyro.conf.arg(metavar="FLOAT")] = None,
    move: _Triple = None,
    format: Annotated[_Format | None, tyro.conf.arg(metavar="NAME")] = None,
    overwrite: Switch = False,
) -> None:
    """Write a model in another format or as a web page, and trim or turn it on the way.

    The edits are made in the order in which they are listed here.

    Args:
        source: A splat file, or the folder of one.
        target: Ends in .ply, .compressed.ply, .splat, .spz, .sog, .glb, .gltf or .npz; or in .html
            for a page that opens anywhere.
        join: Other models to add, each at its own place in the world.
        capture: The model's photos, by which --min-photos and --max-gaussians judge.
        drop_background: Drop the distant shell that holds the sky or a backdrop.
        min_photos: Drop Gaussians that fewer photos show. 1 drops those that none does.
        box: Keep what lies between these two corners.
        box_turn: Degrees about x, then y, then z, by which the box is turned about its centre.
        sphere: Keep what lies in this sphere.
        min_opacity: Drop Gaussians fainter than this, from 0 to 1.
        max_radius: Drop Gaussians with a larger standard deviation, which are often fog.
        drop_strays: Drop Gaussians that float alone.
        max_gap: Drop what a wider gap than about this parts from the subject.
        antialiased: Record that the model was trained so.
        up: Record this direction as up.
        view: Record an opening view: the eye, the point looked at, and the field of view.
        sh_degree: Drop the harmonics above this degree.
        max_gaussians: Keep so many, of those that matter most to the picture.
        fine_tune: Refit those to look like the whole model. It takes longer than training did.
        upright: Turn the up direction that is recorded to where viewers expect it.
        rotate: Degrees about x, then y, then z.
        scale: A factor on all lengths.
        move: What to add to every position.
        format: Where OUT cannot say: ply_3dgs for viewers that need three scales, spz3 for older
            ones, or png or sog for a folder.
        overwrite: Replace OUT if it exists.
    """
    flags = dict(locals())
    check_exists(source, *join, capture)

    from splatwise.backends import chosen_name
    from splatwise.core.output import locked_file
    from splatwise.core.splats import Splats
    from splatwise.editing.edits import Edits, edit
    from splatwise.editing.opening import open_capture
    from splatwise.formats.catalog import format_of, load
    from splatwise.sharing.page import MOST_GAUSSIANS, is_page
    from splatwise.sharing.saving import check_target, save_as
    from splatwise.training.step.backend_selection import require_backend

    edits = Edits(**{field.name: flags[field.name] for field in fields(Edits)})
    if min_photos is not None and not capture:
        raise InputError("min_photos needs --capture")
    if join and edits.uses_capture:
        raise InputError("one model's views cannot judge another: reduce each, and then join them")
    if capture and not edits.uses_capture:
        raise InputError("capture has no effect without min_photos or max_gaussians")
    if fine_tune:
        require_backend(chosen_name())
    with locked_file(check_target(target, format, overwrite)):
        before = Splats.join(map(load, [source, *join])) if join else load(source)
        photos = open_capture(capture, before, source) if capture else None
        after, dropped = edit(before, edits, photos)
        written, size = save_as(target, after, format, overwrite)

    print(f"Read {len(before):,} Gaussians of SH degree {before.sh_degree}")
    for reason, count in dropped.items():
        print(f"Dropped {count:,} {reason}")
    if after.sh_degree < before.sh_degree:
        print(f"Dropped the SH above degree {after.sh_degree}")
    if len(after) < len(before):
        print(f"Kept {len(after):,}")
    print(f"Wrote {written}: {filesize.decimal(size)}")
    if written != target:
        print(f"Over {MOST_GAUSSIANS:,} Gaussians are too many for one file: host that folder")
    if ".spz" in (source.suffix.lower(), target.suffix.lower()):
        print(_SPZ_AXES)
    if after.flat and not is_page(target) and format_of(target, format) == "ply":
        print("Its discs have two scales; for Spark or three.js, write it with --format ply_3dgs")
