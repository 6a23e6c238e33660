"""How each table is stored: an entry in `meta.json`, and files named after the table."""

import io
import math
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from splatwise.core.json_tree import JsonTree
from splatwise.core.kmeans import kmeans
from splatwise.core.unpacking import FormatError, decoding, in_memory, read_arrays

Entry = dict[str, Any]
Files = dict[str, bytes]  # by what follows the table's name


@dataclass(frozen=True)
class Planes:
    """A pixel per Gaussian, each channel scaled to its own range. Each image holds one byte."""

    suffixes: tuple[str, ...]  # lowest byte first

    def encode(self, table: Tensor) -> tuple[Entry, Files]:
        side = math.isqrt(len(table))
        values = table.double().numpy().reshape(side, side, -1)
        low, high = values.min(axis=(0, 1)), values.max(axis=(0, 1))
        levels = _quantise(values, low, high, 8 * len(self.suffixes))
        levels = levels[..., 0] if len(low) == 1 else levels
        files = {}
        for byte, suffix in enumerate(self.suffixes):
            file = io.BytesIO()
            Image.fromarray((levels >> 8 * byte).astype(np.uint8)).save(file, "PNG")
            files[suffix] = file.getvalue()
        return {"mins": low.tolist(), "maxs": high.tolist()}, files

    def decode(self, stem: Path, entry: JsonTree, shape: list[int]) -> NDArray[Any]:
        planes, saved = [], (shape[0], math.prod(shape[1:]))
        for byte, suffix in enumerate(self.suffixes):
            file = in_memory(Path(f"{stem}{suffix}"))
            with decoding(), Image.open(file, formats=["PNG"]) as image:
                size = image.width * image.height, len(image.getbands())
                if size != saved or image.mode in ("P", "I;16"):
                    raise FormatError(f"{stem.name}{suffix} is not the size or type that was saved")
                pixels = np.asarray(image)
            planes.append(pixels.reshape(size).astype(np.int32) << 8 * byte)
        return _restore(reduce(np.add, planes), entry, 8 * len(planes), saved[1])


@dataclass(frozen=True)
class Palette:
    """A label per Gaussian, into a palette of k-means centres that share one range."""

    size: int = 2**16
    bits: int = 6

    def encode(self, table: Tensor) -> tuple[Entry, Files]:
        centres, labels = kmeans(table.flatten(1).float(), self.size)
        low, high = float(centres.min()), float(centres.max())
        archive = _archive(
            centroids=_quantise(centres.numpy(), low, high, self.bits).astype(np.uint8),
            labels=labels.numpy().astype(np.uint16),
        )
        return {"mins": low, "maxs": high, "quantization": self.bits}, archive

    def decode(self, stem: Path, entry: JsonTree, shape: list[int]) -> NDArray[Any]:
        if (bits := entry["quantization"].count()) not in range(1, 9):
            raise FormatError(f"its quantization is {bits}, not 1 to 8 bits")
        centres, labels = _arrays(path := Path(f"{stem}.npz"), "centroids", "labels")
        if not centres.ndim or labels.size * math.prod(centres.shape[1:]) != math.prod(shape):
            raise FormatError(f"{path.name} is not the size that was saved")
        for indices, count in ((centres, 256), (labels, len(centres))):
            if indices.dtype.kind not in "iu" or ((indices < 0) | (indices >= count)).any():
                raise FormatError(f"{path.name} points past the end of its palette")
        levels = _restore(np.arange(256), entry, bits, 1).astype(np.float32)
        return np.asarray(levels[centres[labels]])


class Exact:
    """Any other table, without loss."""

    def encode(self, table: Tensor) -> tuple[Entry, Files]:
        table = table.float() if table.dtype == torch.bfloat16 else table  # NumPy has no such type
        return {}, _archive(arr=table.numpy())

    def decode(self, stem: Path, entry: JsonTree, shape: list[int]) -> NDArray[Any]:
        (values,) = _arrays(path := Path(f"{stem}.npz"), "arr")
        if values.size != math.prod(shape) or values.dtype.kind not in "biufc":
            raise FormatError(f"{path.name} is not the size or type that was saved")
        return values.astype(values.dtype.newbyteorder("="), copy=False)


def _arrays(path: Path, *names: str) -> list[NDArray[Any]]:
    arrays = read_arrays(path)
    if missing := [name for name in names if name not in arrays]:
        raise FormatError(f"{path.name} lacks the array {missing[0]!r}")
    return [arrays[name] for name in names]


def _quantise(values: NDArray[Any], low: Any, high: Any, bits: int) -> NDArray[np.int32]:
    span = np.where(high > low, high - low, 1)
    return np.asarray(np.rint((values - low) / span * (2**bits - 1)), np.int32)


def _restore(levels: NDArray[Any], entry: JsonTree, bits: int, width: int) -> NDArray[np.float64]:
    low, high = entry["mins"].numbers(width), entry["maxs"].numbers(width)
    return np.asarray(low + levels / (2**bits - 1) * (high - low))


def _archive(**arrays: Any) -> Files:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return {".npz": file.getvalue()}
