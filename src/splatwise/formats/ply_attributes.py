"""A model's attributes as extra vertex properties of a PLY, each described by a comment.

`comment splatwise attribute features float16 16` stands for a tensor [N, 16] in the properties
`attr_features_0` to `attr_features_15`. Without the width it is [N], in `attr_features_0`.
Only PLY's classic types are written, since other readers refuse a file with any other.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from splatwise.core.attributes import TYPES, type_name
from splatwise.core.unpacking import FormatError
from splatwise.formats.metadata import KEY
from splatwise.formats.ply_table import MAX_PROPERTIES, Ply, columns, numbered

_WORD = "attribute"
_STORED_AS = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.bool: torch.uint8,
    torch.int64: torch.int32,
}

Field = tuple[Sequence[str], Tensor, torch.dtype]  # properties, their values [N, ...], their type


def attribute_comments(attributes: Mapping[str, Tensor]) -> list[str]:
    return [
        " ".join([KEY, _WORD, name, type_name(values), *map(str, values.shape[1:])])
        for name, values in attributes.items()
    ]


def attribute_fields(attributes: Mapping[str, Tensor]) -> Iterator[Field]:
    for name, values in attributes.items():
        table = values if values.ndim == 2 else values[:, None]
        properties = _properties(name, table.shape[1])
        yield properties, table, _STORED_AS.get(table.dtype, table.dtype)
        # An int64 is low + high * 2^32, both signed, and most need no high half.
        if table.dtype == torch.int64 and (high := (table - table.int()) >> 32).any():
            yield _high(properties), high, torch.int32


def read_attributes(ply: Ply) -> dict[str, Tensor]:
    attributes: dict[str, Tensor] = {}
    present = {*ply.names}
    for name, dtype, shape in _descriptions(ply.comments):
        if name in attributes:
            raise FormatError(f"its header describes the attribute {name!r} twice")
        properties = _properties(name, *shape or [1])
        if missing := [each for each in properties if each not in present]:
            raise FormatError(f"it lacks the property {missing[0]} of its attribute {name!r}")
        if (beyond := f"attr_{name}_{len(properties)}") in present:
            raise FormatError(f"it has the property {beyond}, past the width of {name!r}")
        values = _values(ply, properties, dtype)
        if dtype == torch.int64 and present.intersection(_high(properties)):
            values += _values(ply, _high(properties), dtype) << 32
        attributes[name] = values.view(len(values), *shape)
    return attributes


def _descriptions(comments: Sequence[str]) -> Iterator[tuple[str, torch.dtype, list[int]]]:
    """Each attribute's name, type and the shape of one row."""
    for comment in comments:
        if (words := comment.split())[:2] != [KEY, _WORD]:
            continue
        match words[2:]:
            case [name, kind] if kind in TYPES:
                yield name, TYPES[kind], []
            case [name, kind, width] if kind in TYPES and _is_width(width):
                yield name, TYPES[kind], [int(width)]
            case _:
                raise FormatError(
                    f"its header is damaged at the comment {comment[:80]!r}: expected a name, "
                    f"one of {', '.join(TYPES)}, and perhaps a width from 1 to {MAX_PROPERTIES}"
                )


def _is_width(word: str) -> bool:
    return word.isdecimal() and len(word) < 10 and 0 < int(word) <= MAX_PROPERTIES


def _properties(name: str, width: int) -> list[str]:
    # The prefix keeps a name such as `scale` or `f_rest` apart from the model's own properties.
    return numbered(f"attr_{name}", width)


def _high(properties: Sequence[str]) -> list[str]:
    return [f"{name}_high" for name in properties]


def _values(ply: Ply, properties: Sequence[str], dtype: torch.dtype) -> Tensor:
    """[N, len(properties)], from whatever type another tool may have saved them in."""
    stored = columns(ply.vertices, properties)
    table = torch.from_numpy(stored.astype(stored.dtype.newbyteorder("="), order="C"))
    values = table.to(dtype)
    if not dtype.is_floating_point and not np.array_equal(values.numpy(), stored):
        raise FormatError(
            f"its property {properties[0]} has values that are no {type_name(values)}"
        )
    return values
