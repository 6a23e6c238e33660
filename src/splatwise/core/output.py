"""Output folders: nothing in one is replaced unless that was asked for."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write

MODEL, METRICS = "splats.ply", "metrics.json"
PICTURES = "eval"  # a folder: each held-out photo beside its render
PICTURE_FILES = f"{PICTURES}/[0-9][0-9][0-9]*_*.png"


def check_output(
    folder: Path, patterns: Iterable[str], *, overwrite: bool, remedy: str = "--overwrite"
) -> None:
    """Refuse a folder that holds files matching `patterns`, unless they may be replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but the output has to be a folder")
    earlier = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    if earlier and not overwrite:
        raise InputError(
            f"{folder} holds an earlier run ({earlier[0].relative_to(folder)}): "
            f"choose another folder, or pass {remedy}"
        )


def make_writable(folder: Path) -> None:
    """Create `folder` and try it out, so that a long run does not end with nowhere to go."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="surrogateescape"))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")
