"""Gaussians in the PLY layout of Inria's original trainer."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splatwise.core.files import atomic_write
from splatwise.core.splats import MAX_SH_DEGREE, Splats, Vector, as_ellipsoids, rgb_to_sh, sh_to_rgb
from splatwise.core.unpacking import FormatError, reading
from splatwise.formats import metadata
from splatwise.formats.compressed_ply import decode_compressed_ply
from splatwise.formats.ply_attributes import (
    Field,
    attribute_comments,
    attribute_fields,
    read_attributes,
)
from splatwise.formats.ply_table import (
    Ply,
    columns,
    encode_header,
    encode_rows,
    gather,
    numbered,
    read_table,
)
from splatwise.formats.rows import REST_COUNTS, from_arrays, localised, without_broken
from splatwise.formats.trainer_flags import (
    Source,
    capped_logits,
    warn_of_undrawn,
    with_3d_filter,
    with_comments,
)

_ROWS_AT_ONCE = 16_384
_RGB = ["red", "green", "blue"]


def read_ply(path: str | os.PathLike[str]) -> Splats:
    """Read Gaussians from an ASCII, binary or compressed PLY. Properties go by name."""
    with reading(path):
        return without_broken(decode_ply(read_table(Path(path)), path), path)


def decode_ply(ply: Ply, source: Source) -> Splats:
    splats = decode_compressed_ply(ply) if is_compressed(ply) else _decode_plain(ply, source)
    splats = metadata.applied(splats, metadata.from_comments(ply.comments))
    for name in {"filter_3D", "filter_3d"} & {*ply.names}:
        splats = with_3d_filter(splats, ply.vertices[name].astype(np.float32))
    warn_of_undrawn([*ply.names, *ply.counts], source)
    return with_comments(splats, ply.comments, source)


def is_compressed(ply: Ply) -> bool:
    return "packed_position" in ply.names


def write_ply(path: str | os.PathLike[str], splats: Splats) -> None:
    """Write Gaussians as a binary PLY. Any with a NaN are left out, with a warning.

    An origin other than zero goes in a header comment, and positions stay relative to it.
    """
    splats = without_broken(splats, path)
    with atomic_write(path) as file:
        file.writelines(_parts(splats, normals=True))


def encode_ply(splats: Splats, *, normals: bool = True) -> bytes:
    """The bytes of a binary PLY. Normals are zero, but some readers count on skipping them."""
    return b"".join(_parts(splats, normals))


def encode_ply_3dgs(splats: Splats) -> bytes:
    """A PLY for viewers that need three scales. Only our own comment says that they were discs."""
    return b"".join(_parts(splats, normals=True, solid=True))


def _parts(splats: Splats, normals: bool, solid: bool = False) -> Iterator[bytes | memoryview]:
    """The header, then the rows a few at a time, so that no copy of the model is made."""
    stored = metadata.of(splats)
    if solid:
        splats = as_ellipsoids(splats)
    else:
        stored.pop("discs", None)  # two scales already say so
    floats = [
        ([*"xyz"], splats.means),
        *[(["nx", "ny", "nz"], splats.means.new_zeros(()).expand_as(splats.means))] * normals,
        (numbered("f_dc", 3), splats.sh0),
        (numbered("f_rest", 3 * splats.shN.shape[1]), splats.shN.transpose(1, 2)),
        (["opacity"], splats.opacity_logits[:, None]),
        (numbered("scale", splats.log_scales.shape[1]), splats.log_scales),
        (numbered("rot", 4), splats.quats),
    ]
    fields: list[Field] = [(names, table, torch.float32) for names, table in floats]
    fields += attribute_fields(splats.attributes)
    comments = metadata.to_comments(stored) + attribute_comments(splats.attributes)
    types = {name: _numpy_type(dtype) for names, _, dtype in fields for name in names}
    yield encode_header({"vertex": (types, len(splats))}, comments)
    runs = [
        (dtype, [table for _, table, _ in run]) for dtype, run in groupby(fields, itemgetter(2))
    ]
    for start in range(0, len(splats), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        parts = [_bytes([table[rows] for table in tables], dtype) for dtype, tables in runs]
        yield encode_rows(np.hstack(parts) if len(parts) > 1 else parts[0])


def _numpy_type(dtype: torch.dtype) -> np.dtype[np.generic]:
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype


def _bytes(tables: list[Tensor], dtype: torch.dtype) -> NDArray[np.uint8]:
    """The tables side by side, little-endian: [N, bytes in a row]."""
    values = torch.cat([table.detach().to("cpu", dtype).flatten(1) for table in tables], 1).numpy()
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)


def holds_only_points(path: Path) -> bool:
    """Whether this is the PLY of a mesh or a point cloud, which can seed a model but is none."""
    if path.suffix.lower() != ".ply":
        return False
    with reading(path):
        return _only_points(read_table(path))


def read_ply_points(path: str | os.PathLike[str]) -> tuple[Tensor, Tensor, Vector]:
    """The vertices of a point cloud, a mesh or a splat file, as seed points.

    Returns [P, 3] positions, [P, 3] colours in 0..1 (grey if it has none), and their origin.
    """
    with reading(path):
        ply = read_table(Path(path))
        if is_compressed(ply):
            splats = decode_ply(ply, path)
            return splats.means, sh_to_rgb(splats.sh0[:, 0]).clamp(0, 1), splats.origin
        if missing := [axis for axis in "xyz" if axis not in ply.names]:
            raise FormatError(_diagnosis(ply, missing))
        positions, origin = _positions(ply)
        points = _tensor(positions)
        if {*_RGB} <= {*ply.names}:
            colors = _rgb(ply)
        elif {*numbered("f_dc", 3)} <= {*ply.names}:
            colors = sh_to_rgb(_tensor(columns(ply.vertices, numbered("f_dc", 3))))
        else:
            colors = torch.full_like(points, 0.5)
        return points, colors.clamp(0, 1), origin


def _decode_plain(ply: Ply, source: Source) -> Splats:
    rest = numbered("f_rest", sum(name.startswith("f_rest_") for name in ply.names))
    is_linear = "opacity_linear" in ply.names  # splat-transform's, which wins over `opacity`
    is_rgb = "f_dc_0" not in ply.names and {*_RGB} <= {*ply.names}  # nerfstudio's
    fields = {
        "means": [*"xyz"],
        "quats": numbered("rot", 4),
        "log_scales": numbered("scale", 3 if "scale_2" in ply.names else 2),
        "opacity_logits": ["opacity_linear" if is_linear else "opacity"],
        "sh0": _RGB if is_rgb else numbered("f_dc", 3),
    }
    needed = [*rest, *(name for names in fields.values() for name in names)]
    if missing := [name for name in needed if name not in ply.names]:
        raise FormatError(_diagnosis(ply, missing))
    if len(rest) / 3 not in REST_COUNTS:
        raise FormatError(
            f"it has {len(rest)} f_rest properties; SH degrees 0 to {MAX_SH_DEGREE} "
            f"have {', '.join(str(3 * count) for count in REST_COUNTS)}"
        )

    # The file holds all of red's coefficients, then green's, then blue's.
    per_channel = len(rest) // 3
    fields["shN"] = [name for k in range(per_channel) for name in rest[k::per_channel]]
    tables = dict(zip(fields, gather(ply.vertices, [*fields.values()]), strict=True))
    shapes = {"opacity_logits": (), "sh0": (1, 3), "shN": (per_channel, 3)}
    tables |= {name: tables[name].reshape(len(ply.vertices), *row) for name, row in shapes.items()}
    if is_linear:
        tables["opacity_logits"] = capped_logits(tables["opacity_logits"], source)
    if is_rgb:
        tables["sh0"] = rgb_to_sh(_rgb(ply))[:, None].numpy()
    positions, origin = _positions(ply)
    if any(origin):
        tables["means"] = positions
    return replace(from_arrays(**tables), origin=origin, attributes=read_attributes(ply))


def _positions(ply: Ply) -> tuple[NDArray[np.floating], Vector]:
    """[N, 3] positions that float32 can hold, and the origin that they are relative to."""
    positions = columns(ply.vertices, "xyz")
    origin = metadata.origin_in(metadata.from_comments(ply.comments))
    return (positions, origin) if any(origin) else localised(positions)


def _rgb(ply: Ply) -> Tensor:
    """[N, 3] in 0..1, from bytes, 16 bits, or floats that run to 1 or to 255."""
    colors, kind = _tensor(columns(ply.vertices, _RGB)), ply.vertices["red"].dtype
    if kind.str[1:] == "u2":
        return colors / 65535
    # A trainer's floats may overshoot 1 a little.
    return colors / 255 if kind.kind != "f" or (colors > 4).any() else colors


def _tensor(values: NDArray[np.generic]) -> Tensor:
    return torch.from_numpy(values.astype(np.float32, order="C"))


def _only_points(ply: Ply) -> bool:
    return "x" in ply.names and not {"scale_0", "rot_0"} & {*ply.names}


def _diagnosis(ply: Ply, missing: list[str]) -> str:
    """What a file is, given that it is not a splat file."""
    if _only_points(ply):
        kind = "a mesh" if ply.counts.get("face") else "a plain point cloud"
        return f"it is {kind}, not Gaussian splats: its vertices have no scales or rotations"
    return f"it lacks properties that Gaussian splats need: {', '.join(missing)}"
