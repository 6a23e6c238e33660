"""Depth maps on disk. A map lines up with its photo's file, at any size."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write
from splatwise.core.unpacking import cause_of, in_memory, is_out_of_memory

Map = NDArray[np.float32]  # [height, width]

SUFFIXES = (".npy", ".png")
_MOST_PIXELS = 250_000_000
_MILLIMETRES = 1000  # to a metre; they are what depth cameras and scanning apps count in


def read_map(path: Path) -> Map:
    """The file's numbers, or thousandths of them if they are integers."""
    try:
        values = _array(path) if path.suffix.lower() == ".npy" else _picture(path)
    except Exception as error:  # NumPy's parser of headers lets almost any kind through
        if is_out_of_memory(error):
            raise MemoryError(f"there is not enough memory to read {path}") from error
        raise InputError(f"{path}: cannot read this depth map: {cause_of(error)}") from error
    with np.errstate(all="ignore"):
        depths = np.array(values, np.float32)
    if values.dtype.kind in "iu":
        depths /= _MILLIMETRES
    return depths


def write_map(path: Path, values: Map) -> None:
    with atomic_write(path) as file:
        np.save(file, values)


def _array(path: Path) -> NDArray[np.number]:
    # Mapped, so that a shape is held to the file's length before anything is allocated.
    values: NDArray[np.number] = np.lib.format.open_memmap(path, mode="r")
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values.squeeze(0 if values.shape[0] == 1 else 2)
    if values.ndim != 2 or values.dtype.kind not in "fiu" or not 0 < values.size <= _MOST_PIXELS:
        raise ValueError(f"it holds {values.dtype} {values.shape}, not a number for each pixel")
    return values


def _picture(path: Path) -> NDArray[np.number]:
    with Image.open(in_memory(path), formats=["PNG"]) as image:
        if not image.mode.startswith("I"):
            raise ValueError("it is an 8-bit or a colour picture; save 16-bit grey PNG, or NPY")
        return np.asarray(image)
