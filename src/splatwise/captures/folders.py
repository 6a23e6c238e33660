"""Finding the photo that each name in a model stands for."""

import os
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from splatwise.captures.photos import is_photo
from splatwise.core.errors import InputError


def photo_folder(capture: Path, downscale: int) -> tuple[Path, int]:
    """The `images` or `images_N` folder to read for `downscale`, and its N.

    That is the smallest copy with enough pixels or, failing that, the largest there is.
    """
    folders = {
        int(match[1] or 1): folder
        for folder in sorted(capture.glob("images*"))
        if (match := re.fullmatch(r"images(?:_([1-9][0-9]*))?", folder.name)) and folder.is_dir()
    }
    if not folders and any(map(is_photo, capture.iterdir())):
        return capture, 1  # some exporters put photos and model side by side
    if not folders:
        raise InputError(f"{capture}: no photos found; expected them in its images folder")
    factor = max((factor for factor in folders if factor <= downscale), default=min(folders))
    if factor > downscale:
        warnings.warn(
            f"{capture} has no larger photos than those in {folders[factor].name}; using them",
            stacklevel=3,
        )
    return folders[factor], factor


def find_photos(folder: Path, names: list[str]) -> dict[str, Path]:
    """The file for each name that has one. The other names get one warning."""
    # `os.path`, since a name too long for the system is no file either.
    found = {n: folder / n for n in names if is_inside(n) and os.path.isfile(folder / n)}  # noqa: PTH113
    if missing := [name for name in names if name not in found and is_inside(name)]:
        # Copying from macOS respells accents, and resizing scripts change the extension.
        # Such a file stands in only where no other name or file could be meant.
        spare = defaultdict(list)
        for path in set(folder.rglob("*")) - set(found.values()):
            if is_photo(path):
                spare[_loosely(path.relative_to(folder).as_posix())].append(path)
        claims = Counter(map(_loosely, missing))
        for name in missing:
            if claims[key := _loosely(name)] == len(spare[key]) == 1:
                found[name] = spare[key][0]

    if missing := sorted(set(names) - set(found)):
        message = f"{folder} lacks {len(missing)} of the model's {len(names)} photos: "
        message += examples(missing)
        if not all(map(is_inside, missing)):
            message += "; photos outside the capture's folder are not read"
        if not found:
            raise InputError(message)
        warnings.warn(message, stacklevel=3)
    return found


def is_inside(name: str) -> bool:
    """Whether a path from a file stays within the folder that it starts from, on any system."""
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts


def examples(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")


def _loosely(name: str) -> str:
    stem = name.rpartition(".")[0] if is_photo(Path(name)) else name
    return unicodedata.normalize("NFC", stem).casefold()
