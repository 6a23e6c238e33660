"""NumPy's NPZ: the model's tables under their own names, with its metadata and attributes.

The attribute `labels` is the array `attributes.labels`. NumPy has no bfloat16, so such a one is
float32 in `attributes.labels.bfloat16`.
"""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splatwise.core.attributes import TYPES
from splatwise.core.splats import Splats
from splatwise.core.unpacking import FormatError, read_arrays
from splatwise.formats import metadata
from splatwise.formats.rows import FIELDS, from_arrays, localised

_PREFIX, _BFLOAT16 = "attributes.", ".bfloat16"


def encode_npz(splats: Splats) -> bytes:
    arrays: dict[str, Any] = {name: getattr(splats, name).numpy() for name in FIELDS}
    arrays |= metadata.of(splats)
    for name, values in splats.attributes.items():
        if values.dtype == torch.bfloat16:
            arrays[_PREFIX + name + _BFLOAT16] = values.float().numpy()
        else:
            arrays[_PREFIX + name] = values.numpy()
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def read_npz(path: Path) -> Splats:
    """Floats may be of any precision, `sh0` may be [N, 3], and `shN` may be absent."""
    arrays = read_arrays(path)
    if missing := [name for name in FIELDS if name not in arrays and name != "shN"]:
        raise FormatError(f"it lacks arrays that Gaussian splats need: {', '.join(missing)}")
    if arrays["sh0"].ndim == 2:
        arrays["sh0"] = arrays["sh0"][:, None]
    arrays.setdefault("shN", np.empty((*arrays["means"].shape[:1], 0, 3)))
    for name in FIELDS:
        if arrays[name].dtype.kind != "f":
            raise FormatError(f"{name} is of type {arrays[name].dtype}, not floats")
    stored = metadata.checked(arrays)
    origin = (0.0, 0.0, 0.0)
    if "origin" not in stored and arrays["means"].shape[1:] == (3,):
        arrays["means"], origin = localised(arrays["means"])
    splats = from_arrays(**{name: arrays[name] for name in FIELDS})
    return metadata.applied(replace(splats, origin=origin, attributes=_attributes(arrays)), stored)


def _attributes(arrays: dict[str, NDArray[Any]]) -> dict[str, Tensor]:
    attributes = {}
    for key, array in arrays.items():
        if not key.startswith(_PREFIX):
            continue
        name = key.removeprefix(_PREFIX).removesuffix(_BFLOAT16)
        if name in attributes:
            raise FormatError(f"it holds the attribute {name!r} twice")
        if array.dtype.name not in TYPES:
            raise FormatError(f"{key} is of type {array.dtype}; expected one of {', '.join(TYPES)}")
        values = torch.from_numpy(np.require(array, array.dtype.name, ["C", "W", "A"]))
        attributes[name] = values.bfloat16() if key == _PREFIX + name + _BFLOAT16 else values
    return attributes
