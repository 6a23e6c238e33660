"""Lists of photos by name, such as those that say which are for training and which for testing."""

import codecs
import posixpath
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from splatwise.captures.capture import View
from splatwise.captures.folders import examples, is_inside
from splatwise.captures.mask_names import folded
from splatwise.captures.photos import is_photo

_MOST_BYTES = 1 << 26
_FILES = {  # nerfstudio's and NerfBaselines', then Inria's and LichtFeld's
    "train": ("train_list.txt", "train.txt"),
    "val": ("val_list.txt", "validation_list.txt", "val.txt"),
    "test": ("test_list.txt", "test.txt"),
}


class Listed(NamedTuple):
    source: str  # for messages
    names: Sequence[str]


class Split(NamedTuple):
    test: list[View]
    unused: list[View]  # neither for training nor for testing


class ViewIndex:
    """Knows a photo by any path that ends in its name, with or without its suffix."""

    def __init__(self, views: Sequence[View]) -> None:
        self._views = {folded(posixpath.splitext(view.name)[0]): view for view in views}
        self._views |= {folded(view.name): view for view in views}
        self._views |= {view.name: view for view in views}

    def find(self, listed: str) -> View | None:
        listed = posixpath.normpath(listed.replace("\\", "/"))
        parts = listed.split("/")[-16:]
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            stem = posixpath.splitext(tail)[0] if is_photo(Path(tail)) else tail
            for view in filter(None, map(self._views.get, (tail, folded(tail), folded(stem)))):
                # `test/1.png` is not the `1.png` that lies in `train`.
                folder = view.path.absolute().parents[view.name.count("/")].name
                if not start or not is_inside(listed) or _same_folder(parts[start - 1], folder):
                    return view
        return None


def lists_in_table(path: Path, table: Mapping[str, Any]) -> dict[str, Listed]:
    """nerfstudio's, by split."""
    lists = {}
    for split in _FILES:
        names = table.get(key := f"{split}_filenames") or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            warnings.warn(f"{path}: {key} is not a list of names, and is not used", stacklevel=2)
        elif names:
            lists[split] = Listed(f"{path}: {key}", names)
    return lists


def lists_in_folders(folders: Iterable[Path]) -> dict[str, Listed]:
    """Text files with a photo on each line, by split."""
    lists: dict[str, Listed] = {}
    for folder in folders:
        for split, files in _FILES.items():
            for path in (folder / file for file in files):
                if split not in lists and path.is_file() and (names := _lines(path)):
                    lists[split] = Listed(str(path), names)
    return lists


def split_by(lists: Mapping[str, Listed], views: Sequence[View], known: Collection[str]) -> Split:
    """The test photos are those so listed, or else for validation, or else not for training.

    `known` names the photos that have been left out, and warned of, already.
    """
    index = ViewIndex(views)
    found = {split: _views_of(listed, index, known) for split, listed in lists.items()}
    train, val, test = (found.get(split, set()) for split in _FILES)
    rest = set(views) - train if train else val
    test = test or val or rest
    if len(test) == len(views):
        source = (lists.get("test") or lists["val"]).source
        warnings.warn(f"{source} leaves no photo to train on, and is not used", stacklevel=2)
        return Split([], [])
    if unlisted := sorted(view.name for view in rest - val - test):
        warnings.warn(
            f"{lists['train'].source} and the test split both lack {len(unlisted)} photos, "
            f"which are not used: {examples(unlisted)}",
            stacklevel=2,
        )
    unused = rest - test
    return Split([x for x in views if x in test], [x for x in views if x in unused])


def _views_of(listed: Listed, index: ViewIndex, known: Collection[str]) -> set[View]:
    found = {name: index.find(name) for name in listed.names}
    strange = [x for x, view in found.items() if not view and not x.endswith(tuple(known))]
    if strange:
        warnings.warn(
            f"{listed.source} lists {len(strange)} photos that the capture does not have: "
            f"{examples([f'{name!r:.80}' for name in strange])}",
            stacklevel=3,
        )
    return set(filter(None, found.values()))


def _lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        warnings.warn(f"{path} is not UTF-8 text, and is not used", stacklevel=3)
        return []
    lines = (line.strip().strip('"') for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("# ")]


def _same_folder(first: str, second: str) -> bool:
    """`images_4` holds the same photos as `images`."""
    return len({re.sub(r"^images_[0-9]+$", "images", folded(x)) for x in (first, second)}) == 1
