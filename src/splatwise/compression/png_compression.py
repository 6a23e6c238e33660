"""gsplat's compressed folder: quantised PNG planes, a palette for the SH, and `meta.json`."""

import json
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.compression.codecs import Entry, Exact, Palette, Planes
from splatwise.compression.sort import sort_splats
from splatwise.core.activations import inverse_log_transform, log_transform
from splatwise.core.errors import InputError
from splatwise.core.files import write_together
from splatwise.core.json_tree import JsonTree
from splatwise.core.unpacking import (
    META,
    FormatError,
    cause_of,
    check_name,
    check_size,
    decoding,
    parse_json,
    reading,
)

_CODECS: dict[str, Planes | Palette] = {
    "means": Planes(("_l.png", "_u.png")),
    **dict.fromkeys(["scales", "quats", "opacities", "sh0"], Planes((".png",))),
    "shN": Palette(),
}
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_MOST_AXES = 32  # as in NumPy
_INFINITY = 20.0  # stands in for an infinite logit or log-scale, which has no place in a range


@dataclass
class PngCompression:
    """Store Gaussians as images: 16 bits for positions, 8 for the rest, a palette for "shN".

    The tables are a model's parameters before activation: "means", "scales", "quats",
    "opacities", "sh0" and "shN". Any others, with a row per Gaussian too, are stored exactly.
    The images are square, so the faintest Gaussians beyond a square number are left out.

    Attributes:
        use_sort: Reorder the Gaussians by position, which makes the images smaller.
        verbose: Print what is done.
    """

    use_sort: bool = True
    verbose: bool = True

    def compress(self, compress_dir: str | os.PathLike[str], splats: Mapping[str, Tensor]) -> None:
        """Write `splats`, which are left unchanged, into the folder `compress_dir`."""
        meta, parts = encode_tables(splats, self.use_sort, self.verbose)
        files = {META: json.dumps(meta).encode(), **parts}
        write_together({Path(compress_dir, name): data for name, data in files.items()})
        if self.verbose:
            size = sum(map(len, files.values()))
            print(f"Compressed {meta['means']['shape'][0]:,} Gaussians into {size:,} bytes.")

    def decompress(self, compress_dir: str | os.PathLike[str]) -> dict[str, Tensor]:
        """Read a folder that `compress` or gsplat wrote, as tensors on the CPU."""
        with reading(compress_dir):
            return decode_tables(Path(compress_dir))


def encode_tables(
    splats: Mapping[str, Tensor], use_sort: bool, verbose: bool
) -> tuple[dict[str, Entry], dict[str, bytes]]:
    """What goes in `meta.json`, and the other files by name."""
    tables = {name: table.detach().cpu() for name, table in splats.items()}
    _check(tables)
    tables = _square_selection(tables)
    tables["means"] = log_transform(tables["means"])
    tables["quats"] = normalize(tables["quats"], dim=-1)
    if use_sort:
        tables = sort_splats(tables, verbose)

    meta: dict[str, Entry] = {}
    files: dict[str, bytes] = {}
    for name, table in tables.items():
        meta[name] = {"shape": table.shape, "dtype": str(table.dtype).removeprefix("torch.")}
        if table.numel() or name not in _CODECS:
            entry, parts = _CODECS.get(name, Exact()).encode(table)
            meta[name] |= entry
            files |= {name + suffix: data for suffix, data in parts.items()}
    return meta, files


def decode_tables(folder: Path) -> dict[str, Tensor]:
    part = META
    try:
        meta = parse_json((folder / part).read_bytes())
        if not isinstance(meta, dict) or "means" not in meta:
            raise FormatError("it does not describe PNG-compressed Gaussians")
        stored = sum(path.stat().st_size for path in folder.iterdir() if path.is_file())
        tables, unpacked = {}, 0
        for name, entry in meta.items():
            part = f"the table {name!r}"
            shape = [size.count() for size in JsonTree(entry)["shape"]]
            if not 0 < len(shape) <= _MOST_AXES:
                raise FormatError(f"{shape} is not a shape")
            unpacked += 4 * math.prod(size or 1 for size in shape)
            check_size(unpacked, stored)
            tables[name] = _read_table(folder, name, JsonTree(entry), shape)
    except (FormatError, InputError, FileNotFoundError) as error:
        raise FormatError(f"cannot read {part}: {cause_of(error)}") from error
    tables["means"] = inverse_log_transform(tables["means"])
    return tables


def _check(tables: dict[str, Tensor]) -> None:
    if missing := [name for name in ("means", "quats", "opacities") if name not in tables]:
        raise InputError(f"splats lacks {', '.join(map(repr, missing))}")
    count = len(tables["means"])
    widths = {"means": [3], "scales": [2, 3], "quats": [4], "opacities": [1], "sh0": [1, 2, 3, 4]}
    for name, table in tables.items():
        check_name(name)
        width = math.prod(table.shape[1:])
        if table.shape[:1] != (count,) or width not in widths.get(name, [width]):
            row = f" of width {' or '.join(map(str, widths[name]))}" if name in widths else ""
            raise InputError(f"{name!r} has shape {list(table.shape)}; expected {count} rows{row}")


def _square_selection(tables: dict[str, Tensor]) -> dict[str, Tensor]:
    """The most opaque of the sound Gaussians that fill a square, in their own order."""
    limits = {
        name: tables[name].nan_to_num(math.nan, _INFINITY, -_INFINITY)
        for name in ("scales", "opacities")
        if name in tables
    }
    tables = tables | limits
    finite = [table.isfinite()[..., None].flatten(1) for n, table in tables.items() if n in _CODECS]
    rows = torch.cat(finite, 1).all(dim=1).nonzero()[:, 0]
    count, kept = len(tables["means"]), math.isqrt(len(rows)) ** 2
    if kept == count:
        return tables

    causes = {"with NaN or infinite values": count - len(rows)}
    causes["of the faintest, to fill a square image"] = len(rows) - kept
    reasons = " and ".join(f"{number:,} {cause}" for cause, number in causes.items() if number)
    warnings.warn(f"Kept {kept:,} of {count:,} Gaussians: left out {reasons}", stacklevel=4)
    ranking = tables["opacities"][rows].flatten().argsort(descending=True, stable=True)
    rows = rows[ranking[:kept].sort().values]
    return {name: table[rows] for name, table in tables.items()}


def _read_table(folder: Path, name: str, entry: JsonTree, shape: list[int]) -> Tensor:
    check_name(name)
    if not isinstance(dtype := vars(torch).get(entry["dtype"].text()), torch.dtype):
        raise entry["dtype"].refusal("a type of tensor")
    if name in _CODECS and dtype not in _FLOATS:
        raise entry["dtype"].refusal("a type of floats")
    if 0 in shape:
        return torch.zeros(shape, dtype=dtype)
    values = _CODECS.get(name, Exact()).decode(folder / name, entry, shape)
    with decoding(f"its values, of type {values.dtype}, cannot be made {dtype}"):
        return torch.from_numpy(values.reshape(shape)).to(dtype)
