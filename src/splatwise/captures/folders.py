"""Finding the photo that each name in a model stands for."""

import os
import posixpath
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

from splatwise.captures.mask_names import folded
from splatwise.captures.photos import is_photo
from splatwise.core.errors import InputError

_DEEPEST = 8  # parts of a path from another machine that may lie within the capture
_LEFT_OFF = ("", ".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".PNG", ".JPG", ".JPEG")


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


def local_name(root: Path, name: str) -> str:
    """A path relative to `root`. One from another machine is cut to the end that exists here."""
    name = posixpath.normpath(name.replace("\\", "/"))
    if is_inside(name):
        return name
    here = (x for x in _tails(name) if os.path.isfile(root / x) or _picture_at(root / x))  # noqa: PTH113
    return next(here, name)


def find_picture(root: Path, name: str) -> Path | None:
    """The picture that a `local_name` leads to, in `root` or not. Other files are never found."""
    places = [] if name.startswith("//") else [root / name]  # on Windows, that is another computer
    if not is_inside(name):
        places += [root / ".." / tail for tail in _tails(name) if "/" in tail]
    return next(filter(None, map(_picture_at, places)), None)


def find_photos(folder: Path, names: list[str], root: Path) -> dict[str, Path]:
    """The file for each name that has one. The other names get one warning.

    Names start from `folder`, and those that lead outside from `root`.
    """
    # `os.path`, since a name too long for the system is no file either.
    found = {n: folder / n for n in names if is_inside(n) and os.path.isfile(folder / n)}  # noqa: PTH113
    found |= {n: file for n in names if not is_inside(n) and (file := find_picture(root, n))}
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
        message += examples([f"{name:.200}" for name in missing])
        if not all(map(is_inside, missing)):
            message += "; outside the capture's folder, only pictures are read"
        if not found:
            raise InputError(message)
        warnings.warn(message, stacklevel=3)
    return found


def short_names(files: Mapping[str, Path]) -> dict[str, str]:
    """For each name that leads outside, one that starts from the folder which holds all such."""
    outside = {name: file.absolute() for name, file in files.items() if not is_inside(name)}
    outside = {name: Path(os.path.normpath(file)) for name, file in outside.items()}
    if not outside:
        return {}
    top = Path(os.path.commonpath([file.parent for file in outside.values()]))
    if any(file.relative_to(top).as_posix() in files for file in outside.values()):
        top = top.parent
    return {name: file.relative_to(top).as_posix() for name, file in outside.items()}


def is_inside(name: str) -> bool:
    """Whether a path from a file stays within the folder that it starts from, on any system."""
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts


def examples(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")


def _loosely(name: str) -> str:
    stem = name.rpartition(".")[0] if is_photo(Path(name)) else name
    return folded(stem)


def _tails(name: str) -> list[str]:
    parts = name.split("/")[1:][-_DEEPEST:]
    return list(filter(is_inside, ("/".join(parts[start:]) for start in range(len(parts)))))


def _picture_at(path: Path) -> Path | None:
    """Blender's files leave off the suffix."""
    files = (Path(f"{path}{suffix}") for suffix in _LEFT_OFF)
    return next((file for file in files if is_photo(file) and os.path.isfile(file)), None)  # noqa: PTH113
