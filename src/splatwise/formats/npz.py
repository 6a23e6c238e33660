"""NumPy's NPZ: the model's tables under their own names, and its notes beside them."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splatwise.core.splats import Splats
from splatwise.core.unpacking import read_arrays
from splatwise.formats import metadata
from splatwise.formats.rows import FIELDS, from_arrays, localised


def encode_npz(splats: Splats) -> bytes:
    arrays: dict[str, Any] = {name: getattr(splats, name).numpy() for name in FIELDS}
    arrays |= metadata.of(splats)
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def read_npz(path: Path) -> Splats:
    """Floats may be of any precision, `sh0` may be [N, 3], and `shN` may be absent."""
    arrays = read_arrays(path)
    if missing := [name for name in FIELDS if name not in arrays and name != "shN"]:
        raise ValueError(f"it lacks arrays that Gaussian splats need: {', '.join(missing)}")
    if arrays["sh0"].ndim == 2:
        arrays["sh0"] = arrays["sh0"][:, None]
    arrays.setdefault("shN", np.empty((*arrays["means"].shape[:1], 0, 3)))
    for name in FIELDS:
        if arrays[name].dtype.kind != "f":
            raise ValueError(f"{name} is of type {arrays[name].dtype}, not floats")
    stored = metadata.checked(arrays)
    origin = (0.0, 0.0, 0.0)
    if "origin" not in stored and arrays["means"].shape[1:] == (3,):
        arrays["means"], origin = localised(arrays["means"])
    splats = from_arrays(**{name: arrays[name] for name in FIELDS})
    return metadata.applied(replace(splats, origin=origin), stored)
