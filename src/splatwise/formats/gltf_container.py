"""The glTF container, as text or GLB: its buffers, accessors and tree of nodes."""

import base64
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from splatwise.core.json_tree import JsonTree
from splatwise.core.unpacking import FormatError, decoding, read_beside
from splatwise.formats.quantising import Floats

Json = dict[str, Any]

_MAGIC = b"glTF"
_HEADER = struct.Struct("<4sII")  # magic, version, length
_CHUNK = struct.Struct("<I4s")  # length, type
_COMPONENTS = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_VERTEX_BUFFER = 34962


class Asset:
    """A file that is being read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._buffers: dict[str | None, memoryview] = {}  # by URI; GLB's own has none
        data = memoryview(path.read_bytes())
        self.stored = len(data)  # bytes, with those of the buffers that have been read so far
        if data[:4] == _MAGIC:
            if len(data) < _HEADER.size + _CHUNK.size:
                raise FormatError("it is truncated within its header")
            _, version, length = _HEADER.unpack_from(data)
            if version != 2 or length > len(data):
                raise FormatError(
                    "it is truncated" if version == 2 else f"it is GLB {version}, not 2"
                )
            end = _HEADER.size + _CHUNK.size + _CHUNK.unpack_from(data, _HEADER.size)[0]
            self._buffers[None] = data[end + _CHUNK.size : length]
            data = data[_HEADER.size + _CHUNK.size : end]
        self.json = JsonTree.parse(bytes(data))

    def item(self, kind: str, index: JsonTree) -> JsonTree:
        return self.json.get(kind, []).item(index.value)

    def placed_meshes(self) -> Iterator[tuple[JsonTree, NDArray[np.float64]]]:
        """Each mesh of the scene, with the matrix [4, 4] that takes it to the world."""
        scene = self.item("scenes", self.json.get("scene", 0))
        pending = [(index, np.eye(4)) for index in scene.get("nodes", [])][::-1]
        seen = set()
        while pending:
            index, parent = pending.pop()
            node = self.item("nodes", index)
            if index.value in seen:
                raise FormatError(f"its nodes are not a tree: node {index.value} is reached twice")
            seen.add(index.value)
            matrix = parent @ _local_matrix(node)
            if "mesh" in node:
                yield self.item("meshes", node["mesh"]), matrix
            pending += [(child, matrix) for child in node.get("children", [])][::-1]

    def view(self, index: JsonTree) -> NDArray[Any]:
        """An accessor's rows [N, width] as they are stored; nothing is copied."""
        accessor = self.item("accessors", index)
        if "sparse" in accessor or "bufferView" not in accessor:
            raise FormatError("its accessors are sparse or compressed, which is not supported")
        window = self.item("bufferViews", accessor["bufferView"])
        data = self._buffer(window["buffer"])[window.get("byteOffset", 0).count() :]
        data = data[: window["byteLength"].count()]
        component, kind = accessor["componentType"].count(), accessor["type"].text()
        if component not in _COMPONENTS or kind not in _WIDTHS:
            raise FormatError(
                f"accessor {index.value} is of an unknown type, {kind} of {component}"
            )
        dtype, width = np.dtype(_COMPONENTS[component]), _WIDTHS[kind]
        row = width * dtype.itemsize
        count, start = accessor["count"].count(), accessor.get("byteOffset", 0).count()
        stride = window.get("byteStride", row).count()
        if count < 1 or stride < row or start + (count - 1) * stride + row > len(data):
            raise FormatError(f"accessor {index.value} does not fit in its buffer")
        return np.ndarray((count, width), dtype, data, start, (stride, dtype.itemsize))

    def floats(self, index: JsonTree) -> Floats:
        """An accessor's values."""
        stored = self.view(index)
        values = stored.astype(np.float32)
        if stored.dtype.kind != "f" and self.item("accessors", index).get("normalized").value:
            return (values / np.iinfo(stored.dtype).max).clip(min=-1)
        return values

    def _buffer(self, index: JsonTree) -> memoryview:
        entry = self.item("buffers", index).get("uri")
        uri = None if entry.value is None else entry.text()
        if uri is not None and not uri.startswith("data:"):
            uri = Path(unquote(uri)).as_posix()
        if uri not in self._buffers:
            if uri is None:
                raise FormatError(f"buffer {index.value} has no data")
            if uri.startswith("data:"):
                with decoding(f"the base64 of buffer {index.value} is damaged"):
                    self._buffers[uri] = memoryview(base64.b64decode(uri.partition(",")[2]))
            else:
                self._buffers[uri] = memoryview(read_beside(self._path, uri))
                self.stored += len(self._buffers[uri])
        return self._buffers[uri]


def encode_asset(document: Json, tables: list[NDArray[Any]], *, binary: bool) -> bytes:
    """One file, with an accessor for each table [N, width]. The first is of positions.

    Integers are normalised. A row must be a multiple of four bytes.
    """
    accessors: list[Json] = []
    views: list[Json] = []
    size = 0
    for table in tables:
        component = next(code for code, kind in _COMPONENTS.items() if kind == table.dtype)
        kind = next(name for name, width in _WIDTHS.items() if width == table.shape[1])
        accessors.append(
            {
                "bufferView": len(views),
                "componentType": component,
                "count": len(table),
                "type": kind,
            }
            | ({} if table.dtype.kind == "f" else {"normalized": True})
        )
        views.append(
            {"buffer": 0, "byteOffset": size, "byteLength": table.nbytes, "target": _VERTEX_BUFFER}
        )
        size += table.nbytes
    accessors[0] |= {"min": tables[0].min(axis=0).tolist(), "max": tables[0].max(axis=0).tolist()}
    blocks = [np.ascontiguousarray(table).data for table in tables]
    buffer: Json = {"byteLength": size}
    if not binary:
        encoded = base64.b64encode(b"".join(blocks)).decode()
        buffer["uri"] = f"data:application/octet-stream;base64,{encoded}"
    document = document | {"accessors": accessors, "bufferViews": views, "buffers": [buffer]}
    text = json.dumps(document, separators=(",", ":")).encode()
    if not binary:
        return text

    text += b" " * (-len(text) % 4)
    if (length := _HEADER.size + 2 * _CHUNK.size + len(text) + size) >= 2**32:
        raise FormatError(f"GLB holds 4 GiB at most, and this model needs {length:,} bytes")
    start = _HEADER.pack(_MAGIC, 2, length) + _CHUNK.pack(len(text), b"JSON")
    return b"".join([start, text, _CHUNK.pack(size, b"BIN\0"), *blocks])


def _local_matrix(node: JsonTree) -> NDArray[np.float64]:
    if "matrix" in node:
        return node["matrix"].numbers(16).reshape(4, 4).T
    matrix = np.diag([*node.get("scale", [1, 1, 1]).numbers(3), 1])
    if "rotation" in node:
        quat = node["rotation"].numbers(4)
        if not 1e-9 < np.linalg.norm(quat) < 1e9:
            raise node["rotation"].refusal("a quaternion")
        matrix[:3] = Rotation.from_quat(quat).as_matrix() @ matrix[:3]
    matrix[:3, 3] = node.get("translation", [0, 0, 0]).numbers(3)
    return matrix
