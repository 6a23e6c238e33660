"""The PLY container: a text header, then tables of named numbers."""

import mmap
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import DTypeLike, NDArray

from splatwise.core.errors import InputError
from splatwise.core.unpacking import FormatError

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    name: kind
    for kind, names in {
        "i1": "char int8",
        "u1": "uchar uint8",
        "i2": "short int16",
        "u2": "ushort uint16",
        "i4": "int int32",
        "u4": "uint uint32",
        "i8": "int64",
        "u8": "uint64",
        "f2": "half float16",
        "f4": "float float32",
        "f8": "double float64",
    }.items()
    for name in names.split()
}
_CLASSIC_NAMES = {kind: name for name, kind in reversed(_TYPES.items())}
_MAGIC = re.compile(rb"(\xef\xbb\xbf)?\s*ply[ \t\r]*\n")  # perhaps after a byte-order mark
_FIRST_LINE_BYTES = 256
_MAX_HEADER_BYTES = 1 << 20
MAX_PROPERTIES = 4096
_BLOCK = 8192  # rows that stay in the cache while their columns are dealt out


@dataclass(frozen=True, eq=False)
class Ply:
    """A file's tables, and what its header says about the rest."""

    tables: dict[str, NDArray[Any]]  # structured, a field per property; read-only
    counts: dict[str, int]  # rows in each element
    comments: list[str]

    @property
    def vertices(self) -> NDArray[Any]:
        return self.tables["vertex"]

    @property
    def names(self) -> tuple[str, ...]:
        return self.vertices.dtype.names or ()


@dataclass
class _Element:
    name: str
    count: int
    columns: list[tuple[str, str]] = field(default_factory=list)  # name, NumPy type
    has_lists: bool = False


def read_table(path: Path) -> Ply:
    """Read as far as the vertices and any packed SH. Faces and trailing bytes are left unread."""
    with path.open("rb") as file:
        encoding, elements, comments = _read_header(file)
        counts = {element.name: element.count for element in elements}
        if "vertex" not in counts:
            raise FormatError("it has no vertex element")
        tables = {}
        for element in elements:
            tables[element.name] = _read_rows(file, element, encoding)
            if counts.keys() & {"vertex", "sh"} <= tables.keys():
                break
        return Ply(tables, counts, comments)


def columns(rows: NDArray[Any], names: Sequence[str]) -> NDArray[Any]:
    """[N, len(names)]: a view if the properties are of one type and evenly spaced."""
    if not names or not len(rows):
        return np.empty((len(rows), len(names)), np.uint8)
    return structured_to_unstructured(rows[[*names]])


def gather(rows: NDArray[Any], groups: Sequence[Sequence[str]]) -> list[NDArray[np.float32]]:
    """For each group of properties, a table [N, len(group)] of its own."""
    names = rows.dtype.names or ()
    places = [torch.tensor([*map(names.index, group)], dtype=torch.int64) for group in groups]
    first, last = torch.cat(places).aminmax()
    source = columns(rows, names[first : last + 1])
    places = [place - first for place in places]
    # NumPy's, which asks for huge pages.
    tables = [np.empty((len(rows), len(group)), np.float32) for group in groups]

    def deal(starts: NDArray[np.int64]) -> None:
        for start in starts.tolist():
            # Fetched in order and then picked apart in the cache, rows come twice as fast.
            with np.errstate(all="ignore"):  # a double may be too large for a float
                block = torch.from_numpy(source[start : start + _BLOCK].astype(np.float32))
            for table, place in zip(tables, places, strict=True):
                torch.index_select(block, 1, place, out=torch.from_numpy(table[start:][:_BLOCK]))

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(deal, np.array_split(np.arange(0, len(rows), _BLOCK), threads)))
    return tables


def encode_tables(
    tables: Mapping[str, tuple[Sequence[str], NDArray[Any]]], comments: Sequence[str] = ()
) -> bytes:
    """A little-endian file. Each element has its properties' names and rows [N, len(names)]."""
    elements = {
        key: (dict.fromkeys(names, rows.dtype), len(rows)) for key, (names, rows) in tables.items()
    }
    bodies = [encode_rows(rows) for _, rows in tables.values()]
    return b"".join([encode_header(elements, comments), *bodies])


def encode_header(
    elements: Mapping[str, tuple[Mapping[str, DTypeLike], int]], comments: Sequence[str]
) -> bytes:
    """Each element has its properties' types by name, and its number of rows."""
    header = ["ply", "format binary_little_endian 1.0", *(f"comment {line}" for line in comments)]
    for element, (types, count) in elements.items():
        header.append(f"element {element} {count}")
        for name, dtype in types.items():
            header.append(f"property {_CLASSIC_NAMES[np.dtype(dtype).str[1:]]} {name}")
    encoded = "\n".join([*header, "end_header\n"]).encode()
    most = max(len(types) for types, _ in elements.values())
    if most > MAX_PROPERTIES or len(encoded) > _MAX_HEADER_BYTES:  # or it could not be read back
        raise InputError(
            f"a PLY holds up to {MAX_PROPERTIES:,} properties in a header of 1 MiB, and this model "
            f"needs {most:,} in {len(encoded):,} bytes; NPZ has no such limit"
        )
    return encoded


def encode_rows(rows: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(rows, rows.dtype.newbyteorder("<")).ravel().data


def numbered(prefix: str, count: int) -> list[str]:
    """The names of the properties that hold one vector."""
    return [f"{prefix}_{index}" for index in range(count)]


def _read_header(file: BinaryIO) -> tuple[str, list[_Element], list[str]]:
    start = file.read(_FIRST_LINE_BYTES)
    if not (magic := _MAGIC.match(start)):
        shown = repr(start[:40]).removeprefix("b")
        raise FormatError(f"not a PLY file: it starts with {shown}, not with the line 'ply'")
    file.seek(magic.end())
    encoding = ""
    comments: list[str] = []
    elements: list[_Element] = []
    while file.tell() < _MAX_HEADER_BYTES and (raw := file.readline(_MAX_HEADER_BYTES)):
        line = raw.decode(errors="replace").strip()
        match line.split():
            case ["end_header"] if encoding:
                return encoding, elements, comments
            case ["format", name, _] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal() and len(count) < 100:
                elements.append(_Element(name, int(count)))
            case ["property", "list", _, _, _] if elements:
                elements[-1].has_lists = True
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].columns.append((name, _TYPES[kind]))
            case ["comment" | "obj_info", *words]:
                comments.append(" ".join(words))
            case [_, *_]:
                raise FormatError(f"its header is damaged at the line {line[:80]!r}")
    raise FormatError("it is truncated or damaged: its header has no end_header line")


def _read_rows(file: BinaryIO, element: _Element, encoding: str) -> NDArray[Any]:
    if len(element.columns) > MAX_PROPERTIES:
        raise FormatError(f"its {element.name} element has over {MAX_PROPERTIES} properties")
    if len(dict(element.columns)) < len(element.columns):
        raise FormatError(f"its {element.name} element has a property more than once")
    dtype = np.dtype([(name, _BYTE_ORDERS[encoding] + kind) for name, kind in element.columns])
    if element.count == 0:
        return np.empty(0, dtype)
    if element.has_lists or not element.columns:
        raise FormatError(f"its {element.name} element is not a table of single numbers")
    # Checked before reading, so that a damaged count cannot ask for a huge array.
    room = os.fstat(file.fileno()).st_size - file.tell()
    row_bytes = len(element.columns) if encoding == "ascii" else dtype.itemsize
    if element.count * row_bytes <= room:
        if encoding != "ascii":
            end = file.seek(size := element.count * row_bytes, os.SEEK_CUR)
            pages = mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ)
            return np.frombuffer(pages, dtype, element.count, end - size)
        lines = list(islice(filter(bytes.strip, file), element.count))
        if len(lines) == element.count:
            try:
                return np.loadtxt(lines, dtype, comments=None, ndmin=1)
            except ValueError as error:
                cause = str(error).partition("; use ")[0].replace("the dtype passed", "its header")
                raise FormatError(f"its {element.name} rows are damaged: {cause}") from error
    raise FormatError(f"it is truncated: too short for its {element.count:,} {element.name} rows")
