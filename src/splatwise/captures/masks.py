"""Finding each photo's mask: where the user says, where the capture says, or in a usual place."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from splatwise.captures.capture import Capture, View
from splatwise.captures.companions import by_stem, check_proportions, none_in, plain_stems, the_one
from splatwise.captures.folders import examples
from splatwise.captures.mask_names import INVERTED, SHARED, folded, is_mask_folder, marked_stems
from splatwise.captures.panoramas import one_per_photo, photo_name
from splatwise.captures.photos import (
    MASK_SUFFIXES,
    Pixels,
    photo_axes,
    photo_size,
    read_mask,
    same_proportions,
)
from splatwise.core.errors import InputError

# A folder of photos with such a name is part of a project, so the masks next to it are its own.
_PROJECT_PART = re.compile(r"[._]?(images?|photos|frames|input|rgb|geometry)(_[0-9]+)?", re.I)
_OPT_OUT = "--no-auto-masks turns that off"


def masks_for(
    capture: Capture, views: Sequence[View], given: Path | None, *, auto: bool
) -> dict[View, Path]:
    """The masks that are `given`, or else with `auto` the capture's own. Views may have none."""
    if not (given or auto):
        return {}
    masks = find_masks(given, views) if given else _own_masks(capture, views)
    photos = one_per_photo(views)
    if masks and (bare := [photo_name(view) for view in photos if view not in masks]):
        warnings.warn(
            f"{len(bare)} of the {len(photos)} photos have no mask, and are used whole: "
            f"{examples(bare)}",
            stacklevel=2,
        )
    return masks


def find_masks(given: Path, views: Sequence[View]) -> dict[View, Path]:
    """From a folder, or one file for all. A mask may have any size with the photo's proportions."""
    if given.is_file():
        return _checked(dict.fromkeys(views, given))
    if not given.is_dir():
        raise InputError(f"{given} is not a folder of masks, nor one mask for all photos")
    search = _Search(view.path for view in views)
    names = {view: photo_name(view) for view in views}
    masks = {
        view: mask
        for view, name in names.items()
        if (mask := search.within(given, name, view.path) or search.shared(given, name))
        or (mask := search.alone(given, view.path))
    }
    if not masks:
        raise none_in(given, [*dict.fromkeys(names.values())], "mask")
    return _checked(masks)


def masks_beside(photos: Mapping[str, Path], root: Path) -> dict[str, Path]:
    """The masks in the usual places of a capture's folder `root`, by the photos' names."""
    search = _Search(photos.values())
    masks = {name: search.around(root, name, photo) for name, photo in photos.items()}
    return {name: mask for name, mask in masks.items() if mask}


def read_kept(mask: Path) -> Pixels:
    """[H, W, 1]: 255 where the photo counts, and 0 where it is masked."""
    levels = read_mask(mask)
    return 255 - levels if mask.name.startswith(INVERTED) else levels


def copy_mask(mask: Path, photo: Path, still: Path) -> None:
    """Put the mask of `photo` beside `still`, its upright copy, where it will be found."""
    kept = read_kept(mask)[..., 0]
    if not same_proportions((kept.shape[1], kept.shape[0]), photo_size(photo, upright=True)):
        right, down = photo_axes(photo)  # it was drawn on the photo as that is stored
        kept = kept.swapaxes(0, abs(right[1]))[:: sum(down), :: sum(right)]
    Image.fromarray(np.ascontiguousarray(kept)).save(f"{still}.mask.png", compress_level=1)


def _own_masks(capture: Capture, views: Sequence[View]) -> dict[View, Path]:
    masks = {view: view.mask for view in views if view.mask}
    try:
        if capture.folder and not any(view.mask for view in capture.views):
            found = masks_beside({photo_name(view): view.path for view in views}, capture.folder)
            masks = {view: mask for view in views if (mask := found.get(photo_name(view)))} | masks
        _checked(masks)
        files = dict.fromkeys(masks.values())
        if views and len(masks) == len(views) and not any(read_kept(x).any() for x in files):
            raise InputError(f"{masks[views[0]]} and the others are all black")
    except InputError as error:
        warnings.warn(f"the capture's own masks are not used: {error}", stacklevel=3)
        return {}
    if masks:
        place = os.path.commonpath([mask.absolute() for mask in masks.values()])
        count = len(one_per_photo(masks))
        warnings.warn(f"masking {count} photos by {place}; {_OPT_OUT}", stacklevel=3)
    elif capture.folder and (unused := _mask_folders(capture.folder)):
        warnings.warn(f"{unused[0]} is not used: no file in it is named like a photo", stacklevel=3)
    return masks


def _checked(masks: dict[View, Path]) -> dict[View, Path]:
    size_of = cache(photo_size)
    for view, mask in masks.items():
        check_proportions(mask, size_of(mask), view, "mask")
    return masks


class _Search:
    """Each folder is listed once, however many photos ask for it."""

    def __init__(self, photos: Iterable[Path]) -> None:
        self._photos = {photo.absolute() for photo in photos}
        self._mask_folders = cache(_mask_folders)
        self._files_in = cache(lambda folder: by_stem(folder, folder.glob("*"), MASK_SUFFIXES))
        self._files_under = cache(lambda folder: by_stem(folder, folder.rglob("*"), MASK_SUFFIXES))

    def around(self, root: Path, name: str, photo: Path) -> Path | None:
        """A photo's own mask comes before one that it shares."""
        beside = self._files_in(photo.parent)
        if mask := self._first(beside, [photo.name, *marked_stems(photo.name)], name):
            return mask
        places = list(_places(root, name, photo))
        folders = [(x, inner) for place, inner in places for x in self._mask_folders(place)]
        for folder, inner in folders:
            if mask := self.within(folder, inner, photo):
                return mask
        for folder, inner in folders:
            if mask := self.shared(folder, inner) or self.alone(folder, photo):
                return mask
        shared = (self._first(self._files_in(place), SHARED, name) for place, _ in places)
        return next(filter(None, shared), None)

    def within(self, folder: Path, name: str, photo: Path) -> Path | None:
        """The photo's own mask in a folder of masks, which may repeat the photos' folder."""
        names = f"{_top(name, photo).name or '.'}/{name}", name
        stems = [stem for x in names for stem in (*plain_stems(x), *marked_stems(x))]
        files = self._files_under(folder)
        # Only whoever names the photos' own folder can mean the photos themselves.
        itself = [x for x in files.get(folded(plain_stems(name)[1]), ()) if x.samefile(photo)]
        return self._first(files, stems, name) or next(iter(itself), None)

    def shared(self, folder: Path, name: str) -> Path | None:
        """The nearest `mask.png`, as each camera of a rig may have its own."""
        stems = [str(above / stem) for above in PurePosixPath(name).parents for stem in SHARED]
        return self._first(self._files_under(folder), stems, name)

    def alone(self, folder: Path, photo: Path) -> Path | None:
        """A folder's only mask is for all, unless it may be that of some other photo."""
        if len(files := self._files_under(folder)) != 1:
            return None
        ((stem, (mask, *_)),) = files.items()
        word = re.sub(r"^mask_|[._-]mask$", "", stem).partition(".")[0]
        named = re.search(r"[0-9]{2}|/", stem) or word in self._files_in(photo.parent)
        return None if named else mask

    def _first(
        self, files: Mapping[str, list[Path]], stems: Iterable[str], name: str
    ) -> Path | None:
        for stem in stems:
            candidates = files.get(folded(stem), ())
            if masks := [path for path in candidates if path.absolute() not in self._photos]:
                return the_one(masks, name, "mask")
        return None


def _places(root: Path, name: str, photo: Path) -> Iterator[tuple[Path, str]]:
    """Folders that may hold the photo's folder of masks, nearest first, and its name in that."""
    top = _top(name, photo)
    for folder, inner in {photo.parent: photo.name, top: name}.items():
        yield folder, inner
        if _PROJECT_PART.fullmatch(folder.absolute().name):
            yield folder.absolute().parent, inner
    yield root, name


def _top(name: str, photo: Path) -> Path:
    """The folder that the photo's name starts from."""
    return photo.parents[min(name.count("/"), len(photo.parents) - 1)]


def _mask_folders(folder: Path) -> list[Path]:
    return [
        path for path in sorted(folder.glob("*")) if is_mask_folder(path.name) and path.is_dir()
    ]
