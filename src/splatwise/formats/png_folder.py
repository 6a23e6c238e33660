"""The folder of `PngCompression`, as a model's file."""

import json
from pathlib import Path

from splatwise.compression.png_compression import decode_tables, encode_tables
from splatwise.core.splats import Splats, as_ellipsoids
from splatwise.core.unpacking import META, FormatError, parse_json
from splatwise.formats import metadata
from splatwise.formats.rows import FIELDS, from_arrays

_TABLES = dict(zip(["means", "quats", "scales", "opacities", "sh0", "shN"], FIELDS, strict=True))


def encode_png_folder(splats: Splats) -> dict[str, bytes]:
    solid = as_ellipsoids(splats)
    tables = {name: getattr(solid, field) for name, field in _TABLES.items()}
    meta, files = encode_tables(tables, use_sort=True, verbose=False)
    # Inside an entry, since at the top level gsplat would take it for a table.
    meta["means"][metadata.KEY] = metadata.of(splats)
    return {META: json.dumps(meta).encode(), **files}


def read_png_folder(folder: Path) -> Splats:
    tables = decode_tables(folder)
    if missing := [name for name in _TABLES if name not in tables and name != "shN"]:
        raise FormatError(f"it lacks tables that Gaussian splats need: {', '.join(missing)}")
    tables.setdefault("shN", tables["means"].new_empty(len(tables["means"]), 0, 3))
    splats = from_arrays(**{field: tables[name].float() for name, field in _TABLES.items()})
    entry = parse_json((folder / META).read_bytes())["means"]
    return metadata.applied(splats, entry.get(metadata.KEY, {}))
