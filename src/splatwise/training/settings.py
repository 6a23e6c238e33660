"""A `TrainConfig` as plain values and as a TOML file."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from splatwise.core.errors import InputError
from splatwise.training.config import TrainConfig

Settings = TypeVar("Settings", bound=Any)

_MOST_BYTES = 1 << 20


def to_table(config: TrainConfig) -> dict[str, Any]:
    """Values that JSON can hold. Paths are absolute, so that they mean the same from anywhere."""
    return {
        name: str(value.absolute()) if isinstance(value, Path) else value
        for name, value in asdict(config).items()
    }


def flattened(config: TrainConfig) -> dict[str, Any]:
    """The same, with `lr.means` and so on in place of the table `lr`."""
    table = to_table(config)
    rates = table.pop("lr")
    return table | {f"lr.{name}": rate for name, rate in rates.items()}


def updated(settings: Settings, table: Mapping[str, Any], prefix: str = "") -> Settings:
    """`settings` with the table's values in their place. Keys may be spelled like the flags."""
    names = [field.name for field in fields(settings)]
    changes = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in names:
            alike = difflib.get_close_matches(name.lower(), names, n=1)
            hint = f"; did you mean {prefix}{alike[0]}?" if alike else ""
            raise InputError(f"there is no setting {prefix + key!r}{hint}")
        if name in changes:
            raise InputError(f"{prefix}{name} is set twice")
        if is_dataclass(inner := getattr(settings, name)):
            if not isinstance(value, Mapping):
                raise InputError(f"{name} must be a table, as in {name}.means, not {value!r}")
            value = updated(inner, value, f"{name}.")
        changes[name] = value
    return replace(settings, **changes)


def read_toml(path: Path, base: TrainConfig) -> TrainConfig:
    """`base` with the file's settings. Its relative paths start from the file's folder."""
    try:
        table = _parsed(path)
        for name in ("init", "masks", "depth", "gcp"):
            if isinstance(table.get(name), str) and table[name]:
                # `Path.expanduser` would fail on a tilde that is part of a name.
                table[name] = path.parent / os.path.expanduser(table[name])  # noqa: PTH111
        return updated(base, table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _parsed(path: Path) -> dict[str, Any]:
    import tomlkit

    with path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise InputError("it is too long to be a file of settings")
    try:
        return tomlkit.parse(data.decode("utf-8-sig")).unwrap()
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text, as TOML has to be") from error
    except (ValueError, tomlkit.exceptions.TOMLKitError, RecursionError) as error:
        hint = "; put a path with backslashes in single quotes" if b"\\" in data else ""
        raise InputError(f"it is not valid TOML: {error}{hint}") from error


def to_toml(config: TrainConfig, chosen: Mapping[str, Any]) -> str:
    """Every setting. Those left open are comments, with the value `chosen` for them if known."""
    import tomlkit

    document = tomlkit.document()
    for name, value in flattened(config).items():
        if value is not None:
            document.add(tomlkit.key(name.split(".")), value)
        elif name in chosen:
            note = f"{name} = {chosen[name]}, chosen for this capture and machine"
            document.add(tomlkit.comment(note))
        else:
            document.add(tomlkit.comment(f"{name} is not set"))
    return document.as_string()
