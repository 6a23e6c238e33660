"""Holding a dataclass of settings to its annotations, whether Python, TOML or JSON filled it.

msgspec does the checking. Its messages do not list a setting's choices, so they are worded here.
"""

import os
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import msgspec

from splatwise.core.errors import InputError

_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    tuple[int, ...]: "a list of whole numbers",
    tuple[float, float, float]: "a list of 3 numbers",
}


def conform_fields(settings: Any, prefix: str = "") -> None:
    """Give each field its annotated type, as a tuple for a list, or name the one that cannot."""
    for field in fields(settings):
        name, kind, value = prefix + field.name, field.type, getattr(settings, field.name)
        try:
            if is_dataclass(kind) and not is_dataclass(value):
                raise TypeError  # msgspec would take a dict, and ignore its misspelt keys
            typed = msgspec.convert(_builtin(value), kind, dec_hook=_path)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{name} must be {_described(kind)}, not {value!r:.80}") from None
        object.__setattr__(settings, field.name, typed)


def _builtin(value: Any) -> Any:
    """msgspec knows only Python's own numbers and sequences: not NumPy's, nor a range."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [*map(_number, value)]
    return _number(value)


def _number(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


def _path(_: type, value: Any) -> Path:
    if not os.fspath(value) or "\0" in str(value):
        raise ValueError
    return Path(value)


def _described(kind: Any) -> str:
    if kind in _WORDS:
        return _WORDS[kind]
    word = repr if get_origin(kind) is Literal else _described
    return " or ".join(word(x) for x in get_args(kind) if x is not NoneType) or kind.__name__
