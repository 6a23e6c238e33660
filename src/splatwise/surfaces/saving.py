"""The two public calls. What they need beyond the core is imported only once they run."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from splatwise.captures import Capture
from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.core.files import write_together
from splatwise.core.output import locked_file, replacing
from splatwise.core.ranges import check_range
from splatwise.core.splats import Splats
from splatwise.formats.catalog import check_free
from splatwise.surfaces.mesh import Mesh
from splatwise.surfaces.scan import Scan

_FEWEST_FACES, _MOST_FACES = 100, 20_000_000


def save_mesh(
    path: str | os.PathLike[str],
    splats: Splats,
    capture: Capture,
    *,
    box: Sequence[float] | None = None,
    voxel_size: float | None = None,
    faces: int = 200_000,
    watertight: bool = False,
    overwrite: bool = False,
) -> Mesh:
    """Write the surface of a model as a triangle mesh, whole or not at all. Needs the `mesh` extra.

    Args:
        path: Ends in .glb or .obj, which are textured and have y up; in .stl, which has z up; or
            in .ply, which has vertex colours and keeps the model's coordinates.
        splats: A 3DGS or 2DGS model, from any tool.
        capture: The photos that it was trained on.
        box: Two opposite corners, six numbers in the model's coordinates with its origin added.
            By default the mesh has all that two photos show, but for the far background.
        voxel_size: The finest detail, in the model's units. By default 1.5 pixels of the photos,
            or more if the surface is rough or large.
        faces: The most triangles.
        watertight: Close the mesh into a solid, as printing needs.
        overwrite: Replace the file if it exists.

    Returns:
        The mesh, in the model's coordinates with its origin added.

    Raises:
        InputError: For an empty model, photos that are not its own, or a size past a limit.

    Example:
        >>> splats, capture = splatwise.load("run"), splatwise.load_capture("run")  # doctest: +SKIP
        >>> splatwise.save_mesh("shell.stl", splats, capture, watertight=True)  # doctest: +SKIP
    """
    check_mesh_request(target := Path(path), box, voxel_size, faces, overwrite)
    from splatwise.surfaces.mesh_files import ENCODERS
    from splatwise.surfaces.meshing import MeshSettings, mesh_of

    with locked_file(target):
        scan = Scan(splats, capture)
        mesh = mesh_of(scan, MeshSettings(box, voxel_size, faces, watertight))
        write_together(ENCODERS[target.suffix.lower()](target, scan, mesh))
    return Mesh(mesh.vertices + scan.origin, mesh.faces)


def check_mesh_request(
    path: Path, box: Sequence[float] | None, voxel_size: float | None, faces: int, overwrite: bool
) -> None:
    """Refuse what can be refused before any file is read."""
    extras.require("mesh", "a mesh")
    from splatwise.surfaces.mesh_files import ENCODERS, companions

    if path.suffix.lower() not in ENCODERS:
        raise InputError(f"{path} has the wrong ending: it can be {', '.join(ENCODERS)}")
    for file in (path, *companions(path)):
        check_free(file, overwrite)
    if box is not None and (len(box) != 6 or any(map(math.isnan, box))):
        raise InputError(f"box must be six numbers, not {box}")
    check_length("voxel_size", voxel_size)
    check_range("faces", faces, _FEWEST_FACES, _MOST_FACES)


def save_map(
    folder: str | os.PathLike[str],
    splats: Splats,
    capture: Capture,
    *,
    resolution: float | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write an orthophoto, heights and a point cloud, whole or not at all. Needs the `map` extra.

    Args:
        folder: Gets ortho.tif, elevation.tif, points.laz, preview.png and report.txt.
        splats: A model, from any tool. One with no coordinate system is mapped in its own units,
            with a warning.
        capture: The photos that it was trained on.
        resolution: A pixel's side on the ground, in the model's units. By default the photos' own.
        overwrite: Replace an earlier map in the folder.

    Returns:
        The report's figures: `crs`, `resolution`, `width` and `height` in pixels, the `area` that
        has data, and the `bounds` as west, south, east and north.

    Raises:
        InputError: For an empty model, photos that are not its own, or a size past a limit.

    Example:
        >>> splats, capture = splatwise.load("run"), splatwise.load_capture("run")  # doctest: +SKIP
        >>> splatwise.save_map("map", splats, capture)["area"]  # doctest: +SKIP
    """
    extras.require("map", "a map")
    check_length("resolution", resolution)
    from splatwise.surfaces.mapping import FILES, write_map

    with replacing(Path(folder), FILES, overwrite=overwrite) as draft:
        return write_map(draft, Scan(splats, capture), resolution, capture.folder)


def check_length(name: str, length: float | None) -> None:
    if length is not None and not 0 < length < math.inf:
        raise InputError(f"{name} must be a length above 0, not {length}")
