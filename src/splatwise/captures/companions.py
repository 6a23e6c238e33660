"""Files that go with the photos one for one, such as masks and depth maps."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from splatwise.captures.capture import View
from splatwise.captures.folders import examples
from splatwise.captures.photos import photo_size, same_proportions
from splatwise.core.errors import InputError


def find_companions(
    folder: Path, views: Sequence[View], what: str, suffixes: Collection[str], *, every: bool
) -> dict[View, Path]:
    """That of `a/b.jpg` is `a/b.jpg.png`, as in COLMAP, or `a/b.png`, with any of the suffixes."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; {what}s must be one, with an image per photo")
    files = defaultdict(list)  # by name, less the last extension
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in suffixes:
            files[_folded(path.relative_to(folder).with_suffix("").as_posix())].append(path)

    found, missing = {}, []
    for view in views:
        stem = str(PurePosixPath(view.name).with_suffix(""))
        if candidates := files[_folded(view.name)] or files[_folded(stem)]:
            found[view] = _the_one(candidates, folder, view, what)
        else:
            missing.append(view.name)
    if missing and (every or not found):
        raise InputError(
            f"{folder} has no {what} for {len(missing)} of the {len(views)} photos: "
            f"{examples(missing)}; expected {PurePosixPath(missing[0]).with_suffix('.png')} "
            f"or {missing[0]}.png"
        )
    return found


def check_proportions(path: Path, size: Sequence[int], view: View, what: str) -> None:
    (width, height), (across, down) = size, photo_size(view.path, upright=view.upright)
    if not same_proportions((width, height), (across, down)):
        raise InputError(
            f"{path} is {width}x{height}, but its photo is {across}x{down}; "
            f"a {what} may be scaled, but not rotated or cropped"
        )


def _the_one(candidates: list[Path], folder: Path, view: View, what: str) -> Path:
    if len(candidates) == 1:
        return candidates[0]
    for exact in (folder / f"{view.name}.png", folder / view.name):
        if exact in candidates:
            return exact
    raise InputError(f"{candidates[0]} and {candidates[1]} could both be the {what} of {view.name}")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
