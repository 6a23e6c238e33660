"""The formats side by side, and the two calls that choose among them."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import torch

from splatwise.core.errors import InputError
from splatwise.core.files import write_together
from splatwise.core.json_tree import JsonTree
from splatwise.core.splats import MAX_SH_DEGREE, Splats, with_sh_degree
from splatwise.core.unpacking import META, FormatError, parse_json, reading
from splatwise.formats import metadata
from splatwise.formats.compressed_ply import encode_compressed_ply
from splatwise.formats.gltf import encode_gltf, read_gltf
from splatwise.formats.npz import encode_npz, read_npz
from splatwise.formats.ply import decode_ply, encode_ply, encode_ply_3dgs
from splatwise.formats.ply_table import read_table
from splatwise.formats.png_folder import encode_png_folder, read_png_folder
from splatwise.formats.rows import FIELDS, from_arrays, without_broken
from splatwise.formats.sog_reader import read_sog, read_sog_files
from splatwise.formats.sog_writer import encode_sog, encode_sog_files
from splatwise.formats.splat import encode_splat, read_splat
from splatwise.formats.spz import encode_spz, read_spz

FormatName = Literal[
    "ply", "ply_3dgs", "ply_compressed", "splat", "spz", "spz3", "sog", "glb", "gltf", "npz", "png"
]

_TRAINED_MODEL = "splats.ply"  # in the folder of a run


@dataclass(frozen=True)
class _Format:
    name: FormatName
    ending: str  # of the file's name; that of a folder is the name of its index
    read: Callable[[Path], Splats]
    encode: Callable[[Splats], bytes | dict[str, bytes]]  # one file, or a folder's by name
    sh_degree: int = 3  # the highest that it holds
    exact: bool = False  # whether it holds any model bit for bit, attributes too
    has_metadata: bool = True  # whether it can tell of an origin and of discs
    has_antialiasing: bool = True


def _read_ply(path: Path) -> Splats:
    return decode_ply(read_table(path), path)


def _read_meta(path: Path) -> Splats:
    """SOG grew out of the PNG folder, and kept the name of its index."""
    meta = parse_json(path.read_bytes())
    if not isinstance(meta, dict) or "means" not in meta:
        raise FormatError("it describes neither a SOG nor PNG-compressed Gaussians")
    is_sog = "version" in meta or "files" in JsonTree(meta)["means"]
    return read_sog_files(path) if is_sog else read_png_folder(path.parent)


# The first whose ending fits is the default.
_FORMATS = [
    _Format("ply_compressed", ".compressed.ply", _read_ply, encode_compressed_ply),
    _Format("ply", ".ply", _read_ply, encode_ply, MAX_SH_DEGREE, exact=True),
    _Format("ply_3dgs", ".ply", _read_ply, encode_ply_3dgs),
    _Format("ply_compressed", ".ply", _read_ply, encode_compressed_ply),
    _Format(
        "splat", ".splat", read_splat, encode_splat, 0, has_metadata=False, has_antialiasing=False
    ),
    _Format("spz", ".spz", read_spz, partial(encode_spz, version=4), MAX_SH_DEGREE),
    _Format("spz3", ".spz", read_spz, partial(encode_spz, version=3), has_metadata=False),
    _Format("sog", ".sog", read_sog, encode_sog),
    _Format("sog", META, _read_meta, encode_sog_files),
    _Format("glb", ".glb", read_gltf, partial(encode_gltf, binary=True)),
    _Format("gltf", ".gltf", read_gltf, partial(encode_gltf, binary=False)),
    _Format("npz", ".npz", read_npz, encode_npz, MAX_SH_DEGREE, exact=True),
    _Format("png", META, _read_meta, encode_png_folder, MAX_SH_DEGREE),
]
_ENDINGS = ", ".join(dict.fromkeys(kind.ending for kind in _FORMATS))


def load(path: str | os.PathLike[str]) -> Splats:
    """Read a splat file of any format, or the model in a folder, as float32 on the CPU.

    The axes are those of a PLY file. Gaussians with a NaN are left out, with a warning.

    Args:
        path: A .ply, .splat, .spz, .sog, .glb, .gltf or .npz file; a folder with a meta.json; or
            the folder of a training run.

    Returns:
        The `Splats`, with whatever origin, staging and attributes the file holds.

    Raises:
        InputError: For a file that is missing, damaged or not a splat file.

    Example:
        >>> splats = splatwise.load("garden.ply")  # doctest: +SKIP
        >>> solid = splats[splats.opacity_logits.sigmoid() > 0.5]  # doctest: +SKIP
    """
    if not (file := find_model(Path(path))):
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder with neither a {META} nor a {_TRAINED_MODEL}")
        if not Path(path).exists():
            raise InputError(f"{path}: No such file or directory")
        raise InputError(f"{path} is not a splat file, whose name would end in one of {_ENDINGS}")
    with reading(file):
        splats = _fitting(file)[0].read(file)
        if not len(sound := without_broken(splats, path)) and len(splats):
            raise FormatError("every one of its Gaussians has NaN or infinite values")
        return sound


def save(
    path: str | os.PathLike[str],
    splats: Splats,
    *,
    format: FormatName | None = None,
    overwrite: bool = False,
) -> int:
    """Write a model in the format that `path` ends in, whole or not at all.

    PLY and NPZ are exact, and keep attributes. Whatever another format cannot hold is left out
    with a warning, as are Gaussians with a NaN.

    Args:
        path: Ends in .ply, .compressed.ply, .splat, .spz, .sog, .glb, .gltf or .npz.
        splats: On any device.
        format: Chooses where the name cannot: "ply_3dgs" or "spz3" for viewers that need
            them, or for a folder "png" or "sog".
        overwrite: Replace the file if it exists.

    Returns:
        The number of bytes written.

    Raises:
        InputError: For an unknown ending, or a file that exists without `overwrite`.

    Example:
        >>> splats = splatwise.splats_from_points(torch.randn(100, 3), torch.rand(100, 3))
        >>> size = splatwise.save("points.ply", splats)
        >>> torch.equal(splatwise.load("points.ply").means, splats.means)
        True
    """
    file, kind = _destination(Path(path), format, overwrite)
    encoded = _encoded(splats, kind, path)
    parts = {file.name: encoded} if isinstance(encoded, bytes) else encoded
    files = {file.with_name(name): data for name, data in parts.items()}
    for target in files:
        check_free(target, overwrite)
    write_together(files)
    return sum(map(len, files.values()))


def encode(splats: Splats, format: FormatName, path: Path) -> bytes:
    """The bytes of a format that is one file. `path` is what messages call it."""
    encoded = _encoded(splats, next(x for x in _FORMATS if x.name == format), path)
    assert isinstance(encoded, bytes)
    return encoded


def _encoded(
    splats: Splats, kind: _Format, path: str | os.PathLike[str]
) -> bytes | dict[str, bytes]:
    try:
        return kind.encode(_fitted(without_broken(_on_cpu(splats), path), kind, path))
    except (FormatError, InputError) as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error}") from error


def find_model(path: Path) -> Path | None:
    """The splat file that `path` stands for, if it is named as one or is the folder of one."""
    if path.is_dir():
        return next(
            (file for name in (_TRAINED_MODEL, META) if (file := path / name).is_file()), None
        )
    return path if _fitting(path) else None


def check_destination(
    path: Path, format: FormatName | None, overwrite: bool, also: str = ""
) -> Path:
    """Refuse, before any work is done, what `save` would refuse for its name.

    Returns the file that would be written, which for a folder is its index. `also` is an ending
    that the caller takes too.
    """
    return _destination(path, format, overwrite, also)[0]


def format_of(path: Path, format: FormatName | None) -> FormatName:
    """The format that `save` chooses."""
    return _destination(path, format, overwrite=True)[1].name


def _fitting(path: Path) -> list[_Format]:
    name = path.name.lower()
    return [k for k in _FORMATS if (name == META if k.ending == META else name.endswith(k.ending))]


def _destination(
    path: Path, format: FormatName | None, overwrite: bool, also: str = ""
) -> tuple[Path, _Format]:
    if format not in (None, *(names := dict.fromkeys(kind.name for kind in _FORMATS))):
        raise InputError(f"format is {format!r}; expected one of {', '.join(names)}")
    if format in ("png", "sog") and not _fitting(path):
        if path.is_file():
            raise InputError(f"{path} is a file, but this format is a folder")
        path /= META
    if not (kinds := [kind for kind in _fitting(path) if format in (None, kind.name)]):
        endings = ", ".join(kind.ending for kind in _FORMATS if kind.name == format)
        every = f"{_ENDINGS}, {also}" if also else _ENDINGS
        wanted = f"a name for {format} ends in {endings}" if format else f"it can be {every}"
        raise InputError(f"{path} has the wrong ending: {wanted}")
    check_free(path, overwrite)
    return path, kinds[0]


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder, but this format is a file")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another name, or ask to overwrite it")


def _on_cpu(splats: Splats) -> Splats:
    tables = {name: getattr(splats, name).detach().to("cpu", torch.float32) for name in FIELDS}
    attributes = {name: values.detach().cpu() for name, values in splats.attributes.items()}
    checked = replace(from_arrays(**tables), attributes=attributes)
    return metadata.applied(checked, metadata.of(splats))


def _fitted(splats: Splats, kind: _Format, path: str | os.PathLike[str]) -> Splats:
    """What `kind` can hold of a model, with a warning for each thing that it cannot."""
    losses = []
    if splats.sh_degree > kind.sh_degree:
        losses.append(f"holds SH up to degree {kind.sh_degree}, so the rest was left out")
        splats = with_sh_degree(splats, kind.sh_degree)
    if splats.attributes and not kind.exact:
        names = ", ".join(splats.attributes)
        losses.append(f"holds no attributes, so it lacks {names}; PLY and NPZ keep them")
        splats = replace(splats, attributes={})
    if not kind.has_metadata:
        if any(splats.origin):
            losses.append(f"has no place for the origin: add {splats.origin} to its positions")
        if splats.flat:
            losses.append("has no discs, so those of 2DGS became thin ellipsoids")
    if splats.staging.antialiased and not kind.has_antialiasing:
        losses.append("cannot say that the model should be drawn antialiased")
    for loss in losses:
        warnings.warn(f"{os.fspath(path)}: this format {loss}", stacklevel=4)
    if kind.exact:
        return splats
    if not len(splats):
        raise FormatError("the model has no Gaussians, which only PLY and NPZ can hold")
    # A zero quaternion is never drawn, but once packed it would be a rotation like any other.
    unturned = ~splats.quats.any(dim=1)
    return replace(
        splats,
        quats=splats.quats.where(~unturned[:, None], 0.5),
        opacity_logits=splats.opacity_logits.where(~unturned, -torch.inf),
    )
