"""Saving a model as any splat file or as a page, by the name's ending."""

from pathlib import Path

from splatwise.core.errors import InputError
from splatwise.core.splats import Splats
from splatwise.formats.catalog import FormatName, check_destination, check_free, save
from splatwise.sharing.page import is_page, save_page
from splatwise.sharing.renderer import renderer


def check_target(path: Path, format: FormatName | None, overwrite: bool) -> Path:
    """Refuse what can be refused before any work. Returns the file to lock."""
    if not is_page(path):
        return check_destination(path, format, overwrite, also=".html")
    if format:
        raise InputError(f"format has no effect on a page, such as {path}")
    check_free(path, overwrite)
    renderer()
    return path


def save_as(
    path: Path, splats: Splats, format: FormatName | None, overwrite: bool
) -> tuple[Path, int]:
    """Returns what was written, and its bytes."""
    if is_page(path):
        return save_page(path, splats, overwrite=overwrite)
    return path, save(path, splats, format=format, overwrite=overwrite)
