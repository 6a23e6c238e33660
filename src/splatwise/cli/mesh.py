"""`splatwise mesh`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from splatwise.cli.flags import Box, CapturePath, Length, ModelPath, Switch
from splatwise.core.errors import InputError
from splatwise.core.files import check_exists

if TYPE_CHECKING:
    from splatwise.captures import Capture
    from splatwise.core.splats import Splats


def mesh(
    model: ModelPath,
    capture: CapturePath,
    /,
    output: Annotated[Path, tyro.conf.arg(aliases=["-o"], metavar="FILE")],
    box: Box = None,
    voxel_size: Length = None,
    faces: int = 200_000,
    watertight: Switch = False,
    overwrite: Switch = False,
) -> None:
    """Turn a model into triangles, for Blender or a printer.

    Args:
        model: A splat file in any format, or a run's folder.
        capture: The posed photos that it was trained on, or the folder of a run that posed them.
        output: Ends in .glb or .obj (textured, y up), .stl (z up) or .ply (vertex colours, in the
            model's coordinates).
        box: Mesh what lies between these two corners. By default, all but the far background.
        voxel_size: The finest detail, in the model's units. By default, about that of the photos.
        faces: The most triangles.
        watertight: Close the mesh into a solid, for printing.
        overwrite: Replace the output if it exists.
    """
    check_exists(model, capture)

    from splatwise.formats.catalog import find_model
    from splatwise.surfaces.saving import check_mesh_request, save_mesh

    if output.exists() and output.samefile(find_model(model) or model):
        raise InputError(f"{output} is the model itself: choose another name for the mesh")
    check_mesh_request(output, box, voxel_size, faces, overwrite)
    result = save_mesh(
        output,
        *model_and_capture(model, capture),
        box=box,
        voxel_size=voxel_size,
        faces=faces,
        watertight=watertight,
        overwrite=overwrite,
    )
    print(f"Wrote {output}: {len(result.faces):,} faces")


def model_and_capture(model: Path, capture: Path) -> "tuple[Splats, Capture]":
    from splatwise.editing.opening import open_capture, open_model

    return (splats := open_model(model)), open_capture(capture, splats, model)
