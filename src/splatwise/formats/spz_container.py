"""The bytes of an SPZ file: a header, extension records, and a stream for each attribute.

Up to version 3 they are one gzip stream. In version 4 the header and records are plain, and a
table of contents leads to a zstd frame for each attribute.
"""

import gzip
import io
import struct
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from splatwise.core.unpacking import FormatError, check_size, decoding
from splatwise.formats.quantising import Bytes
from splatwise.formats.rows import REST_COUNTS, model_bytes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MOST_FRACTION_BITS = 23
_MAGIC = b"NGSP"
_HEADER = struct.Struct("<4sIIBBBB")  # magic, version, count, degree, fraction, flags, streams
_CONTENTS_AT = struct.Struct("<I12x")  # the rest of version 4's header
_SIZES = struct.Struct("<QQ")  # of a stream: packed, unpacked
_RECORD = struct.Struct("<II")  # type, length
_ANTIALIASED, _HAS_RECORDS, _HAS_LEVELS = 1, 2, 128
_MOST_RECORD_BYTES = 1 << 20  # of extension records that are searched


@dataclass(frozen=True)
class Spz:
    version: int
    fraction_bits: int  # of the fixed-point positions
    antialiased: bool
    records: dict[int, bytes]  # extensions, by type
    streams: Sequence[Bytes]  # [N, bytes]: positions, alphas, colours, scales, rotations, SH
    has_levels: bool = False  # of detail, as Spark writes them: coarse Gaussians among the fine


def pack(spz: Spz) -> bytes:
    count, degree = len(spz.streams[0]), REST_COUNTS.index(spz.streams[-1].shape[1] // 3)
    flags = _ANTIALIASED * spz.antialiased | _HAS_RECORDS * bool(spz.records)
    fields = _MAGIC, spz.version, count, degree, spz.fraction_bits, flags
    records = b"".join(_RECORD.pack(kind, len(data)) + data for kind, data in spz.records.items())
    streams = [stream.tobytes() for stream in spz.streams if stream.size]
    if spz.version < 4:
        return gzip.compress(b"".join([_HEADER.pack(*fields, 0), *streams, records]), 4, mtime=0)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        frames = list(pool.map(lambda stream: zstd.compress(stream, 7), streams))
    start = _CONTENTS_AT.pack(_HEADER.size + _CONTENTS_AT.size + len(records))
    sizes = [_SIZES.pack(len(frame), len(raw)) for frame, raw in zip(frames, streams, strict=True)]
    return b"".join([_HEADER.pack(*fields, len(frames)), start, records, *sizes, *frames])


def unpack(data: bytes) -> Spz:
    file = gzip.GzipFile(fileobj=io.BytesIO(data)) if data[:2] == b"\x1f\x8b" else io.BytesIO(data)

    def read(size: int) -> bytes:
        with decoding():
            return file.read(size)

    if not (header := read(_HEADER.size)).startswith(_MAGIC):
        raise FormatError("not an SPZ file: it does not start with 'NGSP'")
    if len(header) < _HEADER.size:
        raise FormatError("it is truncated within its header")
    _, version, count, degree, fraction_bits, flags, stream_count = _HEADER.unpack(header)
    if version not in (2, 3, 4):
        raise FormatError(f"it is SPZ version {version}; versions 2 to 4 can be read")
    if degree >= len(REST_COUNTS) or fraction_bits > MOST_FRACTION_BITS + 1:
        raise FormatError(
            f"its header is damaged: SH degree {degree}, {fraction_bits} fraction bits"
        )
    check_size(model_bytes(count, REST_COUNTS[degree]), len(data))
    widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * REST_COUNTS[degree]]

    if version < 4:
        streams = [read(count * width) for width in widths]
        records = read(_MOST_RECORD_BYTES)  # reaching the end also checks gzip's CRC
    else:
        with decoding("it is truncated within its header"):
            (start,) = _CONTENTS_AT.unpack_from(data, _HEADER.size)
        records = data[_HEADER.size + _CONTENTS_AT.size : start][:_MOST_RECORD_BYTES]
        streams = _frames(data, start, stream_count, [count * width for width in widths])
    if [*map(len, streams)] != [count * width for width in widths]:
        raise FormatError(f"it is truncated: too short for its {count:,} Gaussians")
    tables = [
        np.frombuffer(stream, np.uint8).reshape(count, width)
        for stream, width in zip(streams, widths, strict=True)
    ]
    found = _records(records) if flags & _HAS_RECORDS else {}
    antialiased, has_levels = bool(flags & _ANTIALIASED), bool(flags & _HAS_LEVELS)
    return Spz(version, fraction_bits, antialiased, found, tables, has_levels)


def _frames(data: bytes, start: int, stream_count: int, sizes: list[int]) -> list[bytes]:
    """The streams of `sizes` bytes. An empty one has no frame."""
    at = start + stream_count * _SIZES.size
    if at > len(data):
        raise FormatError("it is truncated: too short for its table of contents")
    contents = _SIZES.iter_unpack(data[start:at])
    streams = []
    for size in sizes:
        packed, stated = next(contents, (0, 0)) if size else (0, 0)
        if stated != size:
            raise FormatError("its table of contents does not match its header")
        with decoding():
            streams.append(zstd.ZstdDecompressor().decompress(data[at : at + packed], size))
        at += packed
    return streams


def _records(data: bytes) -> dict[int, bytes]:
    records, at = {}, 0
    while at + _RECORD.size <= len(data):
        kind, length = _RECORD.unpack_from(data, at)
        at += _RECORD.size + length
        records[kind] = data[at - length : at]
    return records
