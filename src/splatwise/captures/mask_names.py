"""What other tools call a photo's mask, and the folders that they keep masks in."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

SHARED = ("mask", "camera_mask")  # the stems of one mask for all the photos of a folder
INVERTED = "dynamic_mask_"  # instant-ngp's masks are white where the photo is masked
_FOLDER = re.compile(r"[._]?masks?(_[0-9]+)?", re.IGNORECASE)


def is_mask_folder(name: str) -> bool:
    """`masks`, nerfstudio's `masks_2`, RealityScan's `.mask` and `_mask`, and the like."""
    return bool(_FOLDER.fullmatch(name))


def marked_stems(photo: str) -> Iterator[str]:
    """The names, less a suffix, that say by themselves that a file is this photo's mask."""
    path = PurePosixPath(photo)
    for name in (path.name, path.stem):
        yield str(path.with_name(f"{name}.mask"))  # RealityScan, OpenMVS
        yield str(path.with_name(f"{name}_mask"))  # Metashape, OpenDroneMap, OpenMVG
    yield str(path.with_name(f"{path.stem}-mask"))
    yield str(path.with_name(f"mask_{path.stem}"))
    yield str(path.with_name(INVERTED + path.stem))


def without_masks(pictures: Sequence[Path]) -> list[Path]:
    """Less the masks of the others. So `gold_mask.jpg` is a photo, unless there is a `gold`."""
    stems = {folded(stem) for path in pictures for stem in marked_stems(path.as_posix())}
    names = {folded(path.as_posix()) for path in pictures}

    def is_mask(path: Path) -> bool:
        stem = folded(path.with_suffix("").as_posix())
        is_png = path.suffix.lower() == ".png"
        return stem in stems or (is_png and (stem in names or folded(path.stem) in SHARED))

    return [path for path in pictures if not is_mask(path)]


def folded(name: str) -> str:
    """The same however a file system spells its accents and its case."""
    return unicodedata.normalize("NFC", name).casefold()
