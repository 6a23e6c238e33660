"""Holding a dataclass of settings to its annotations, whether Python, TOML or JSON filled it."""

import math
import os
from collections.abc import Sequence
from dataclasses import fields
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from splatwise.core.errors import InputError

_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    Path: "a path",
}


def conform_fields(settings: Any, prefix: str = "") -> None:
    """Give each field its annotated type, as a tuple for a list, or name the one that cannot."""
    for field in fields(settings):
        value = getattr(settings, field.name)
        try:
            object.__setattr__(settings, field.name, _conformed(value, field.type))
        except (TypeError, OverflowError):
            name, expected = prefix + field.name, _described(field.type)
            raise InputError(f"{name} must be {expected}, not {value!r:.80}") from None


def _conformed(value: Any, kind: Any) -> Any:
    form, parts = get_origin(kind), get_args(kind)
    if form in (Union, UnionType):
        for part in parts:
            try:
                return _conformed(value, part)
            except TypeError:
                continue
    elif form is Literal:
        if isinstance(value, str) and value in parts:
            return value
    elif form is tuple:
        listed = isinstance(value, Sequence) and not isinstance(value, str)
        if listed and (parts[-1] is ... or len(value) == len(parts)):
            return tuple(_conformed(item, parts[0]) for item in value)
    elif kind in (int, float):
        number = isinstance(value, Integral if kind is int else Real)
        if number and not isinstance(value, bool) and math.isfinite(value):
            return kind(value)
    elif kind is Path:
        if isinstance(value, str | os.PathLike) and value and "\0" not in str(value):
            return Path(value)
    elif isinstance(value, kind):
        return value
    raise TypeError


def _described(kind: Any) -> str:
    form, parts = get_origin(kind), get_args(kind)
    if form in (Union, UnionType):
        return " or ".join(_described(part) for part in parts if part is not NoneType)
    if form is Literal:
        return " or ".join(map(repr, parts))
    if form is tuple:
        return "a list of whole numbers" if parts[-1] is ... else f"a list of {len(parts)} numbers"
    return _WORDS.get(kind, kind.__name__)
