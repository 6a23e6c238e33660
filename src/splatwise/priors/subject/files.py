"""The subject's masks on disk."""

from pathlib import Path

from PIL import Image
from scipy import ndimage

from splatwise.captures import Capture, View
from splatwise.captures.panoramas import Face
from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write
from splatwise.priors.subject.finding import find_masks
from splatwise.priors.subject.hint import Hint
from splatwise.priors.subject.sam import MODEL
from splatwise.priors.subject.silhouettes import Flags


def photos_of(capture: Capture) -> list[View]:
    views = list(dict.fromkeys([*capture.views, *capture.test_views]))
    if any(isinstance(view, Face) for view in views):
        raise InputError("a subject cannot be isolated in 360 panoramas")
    return views


def mask_path(folder: Path, view: View) -> Path:
    if ".." in Path(view.name).parts:
        raise InputError(f"the mask of {view.name} would lie outside the output folder")
    return folder / f"{view.name.lstrip('/')}.png"


def write_masks(
    capture: Capture, folder: Path, model: str = MODEL, hint: Hint | None = None
) -> int:
    """Write a PNG for each photo, white on the subject, and return how many."""
    paths = {view: mask_path(folder, view) for view in photos_of(capture)}

    def write(view: View, mask: Flags) -> None:
        # The outermost pixels are partly the backdrop's colour.
        mask = ndimage.binary_erosion(mask, border_value=1)
        with atomic_write(paths[view]) as file:
            Image.fromarray(mask).save(file, "PNG")

    find_masks([*paths], capture.points.numpy(), write, model, hint)
    return len(paths)
