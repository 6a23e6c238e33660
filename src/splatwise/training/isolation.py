"""What `isolate` changes in a run: where its masks come from, what they mean, and its seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from scipy import ndimage

from splatwise.captures import Capture, View
from splatwise.captures.masks import masks_for, read_kept
from splatwise.core.errors import InputError
from splatwise.core.output import staged
from splatwise.core.ranks import Ranks
from splatwise.priors.subject.files import mask_path, photos_of, write_masks
from splatwise.priors.subject.silhouettes import Silhouette, within
from splatwise.training.appearance.matting import Matting
from splatwise.training.config import TrainConfig

SUBJECT = "subject"  # the folder of masks within a run's
SUBJECT_FILES = f"{SUBJECT}/**/*.png"


def subject_files(config: TrainConfig) -> list[str]:
    """The masks that the run will write. Any other run leaves them, as they may be its `masks`."""
    return [SUBJECT_FILES] if config.isolate and not config.masks else []


def with_subject(capture: Capture, folder: Path, config: TrainConfig, *, resume: bool) -> Capture:
    """With the subject's masks on its views, if the run in `folder` is to find them.

    They are kept there, so a resumed run needs no network. Every rank calls this.
    """
    if not subject_files(config):
        return capture
    ranks = Ranks.current()
    with ranks.together():
        if ranks.is_first and not resume:
            with staged(folder, [SUBJECT_FILES]) as draft:
                write_masks(capture, draft / SUBJECT)
    masked = {x: replace(x, mask=mask_path(folder / SUBJECT, x)) for x in photos_of(capture)}
    if lost := [view.mask for view in masked.values() if view.mask and not view.mask.exists()]:
        raise InputError(f"{lost[0]} is missing, and the run can only go on with its own masks")
    return replace(
        capture,
        views=tuple(masked[view] for view in capture.views),
        test_views=tuple(masked[view] for view in capture.test_views),
    )


def matting_for(capture: Capture, views: Sequence[View], config: TrainConfig) -> Matting:
    if not config.isolate:
        masks = masks_for(capture, views, config.masks, auto=config.auto_masks)
        return Matting(config.background, masks, config.mask_mode)
    if config.masks:
        masks = masks_for(capture, views, config.masks, auto=False)
    elif not (masks := {view: view.mask for view in views if view.mask}):
        raise InputError("here isolate needs masks: `splatwise masks` makes them")
    # Against any one colour, Gaussians of that colour could stay.
    return Matting("random", masks, "transparent")


def on_subject(capture: Capture, masks: Mapping[View, Path]) -> Capture:
    """With only the points that the masks agree on."""

    def widened(view: View) -> Silhouette:
        """Any point of a surface is on the outline in some photos, and masks err inwards."""
        mask = read_kept(masks[view])[..., 0] > 127
        return Silhouette(view, ndimage.maximum_filter(mask, 5 + max(mask.shape) // 800 * 2))

    silhouettes = (widened(view) for view in photos_of(capture) if view in masks)
    kept = torch.from_numpy(within(capture.points.numpy(), silhouettes))
    if not kept.any():
        raise InputError("no seed point lies within the masks, so they show no one subject")
    return replace(capture, points=capture.points[kept], colors=capture.colors[kept])
