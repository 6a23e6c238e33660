"""Files that go with the photos one for one, such as masks and depth maps."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath

from splatwise.captures.capture import View
from splatwise.captures.folders import examples
from splatwise.captures.mask_names import folded
from splatwise.captures.panoramas import Face
from splatwise.captures.photos import photo_size, same_proportions
from splatwise.core.errors import InputError


def find_companions(
    folder: Path, views: Sequence[View], what: str, suffixes: Collection[str]
) -> dict[View, Path]:
    """That of `a/b.jpg` is `a/b.jpg.png`, as in COLMAP, or `a/b.png`, with any of the suffixes."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; {what}s must be one, with an image per photo")
    if any(isinstance(view, Face) for view in views):
        raise InputError(f"{what}s cannot be used with 360 panoramas")
    files, found = by_stem(folder, folder.rglob("*"), suffixes), {}
    for view in views:
        for stem in plain_stems(view.name):
            if candidates := files.get(folded(stem)):
                found[view] = the_one(candidates, view.name, what)
                break
    if not found:
        raise none_in(folder, [view.name for view in views], what)
    return found


def plain_stems(photo: str) -> tuple[str, str]:
    return photo, str(PurePosixPath(photo).with_suffix(""))


def by_stem(
    folder: Path, files: Iterable[Path], suffixes: Collection[str]
) -> dict[str, list[Path]]:
    """Those with one of the suffixes, by their `folded` names within `folder` less that suffix."""
    table = defaultdict(list)
    for path in sorted(files):
        if path.suffix.lower() in suffixes and not path.name.startswith("._"):  # macOS's litter
            table[folded(path.relative_to(folder).with_suffix("").as_posix())].append(path)
    return dict(table)


def the_one(candidates: Sequence[Path], photo: str, what: str) -> Path:
    if len(candidates) == 1:
        return candidates[0]
    name = PurePosixPath(photo).name
    for exact in (f"{name}.png", name):
        for candidate in candidates:
            if candidate.name == exact:
                return candidate
    raise InputError(f"{candidates[0]} and {candidates[1]} could both be the {what} of {photo}")


def none_in(folder: Path, names: Sequence[str], what: str) -> InputError:
    return InputError(
        f"{folder} has no {what} for {len(names)} of the {len(names)} photos: {examples(names)}; "
        f"expected {PurePosixPath(names[0]).with_suffix('.png')} or {names[0]}.png"
    )


def check_proportions(path: Path, size: Sequence[int], view: View, what: str) -> None:
    (width, height), (across, down) = size, photo_size(view.path, upright=view.upright)
    if not same_proportions((width, height), (across, down)):
        raise InputError(
            f"{path} is {width}x{height}, but its photo is {across}x{down}; "
            f"a {what} may be scaled, but not rotated or cropped"
        )
