"""`eval`: any model's scores on a capture's held-out photos."""

from pathlib import Path
from typing import Any

from splatwise.backends import home_device
from splatwise.captures import Capture
from splatwise.captures.masks import find_masks
from splatwise.core.output import METRICS, check_output, make_writable, write_json
from splatwise.core.splats import Splats, rebased
from splatwise.evaluation.splits import hold_out
from splatwise.training.appearance.matting import Matting
from splatwise.training.config import TrainConfig
from splatwise.training.held_out import evaluate
from splatwise.training.run.folder import PICTURES

_PICTURE_FILES = f"{PICTURES}/[0-9][0-9][0-9]*_*.png"


def score_to_folder(
    splats: Splats, capture: Capture, folder: Path, config: TrainConfig, *, overwrite: bool = False
) -> dict[str, Any]:
    """Score and write as `train --eval` with this `config` would, and return the figures."""
    check_output(folder, [METRICS, _PICTURE_FILES], overwrite=overwrite)
    _, held_out = hold_out(capture.views)
    masks = find_masks(config.masks, held_out) if config.masks else {}
    make_writable(folder)
    for stale in [*folder.glob(METRICS), *folder.glob(_PICTURE_FILES)]:
        stale.unlink()

    figures = {"gaussians": len(splats)} | evaluate(
        rebased(splats, capture.origin).to(home_device()),
        held_out,
        Matting(config.background, masks, config.mask_mode),
        scene_scale=capture.scale,
        pictures=folder / PICTURES,
    )
    write_json(folder / METRICS, figures)
    return figures
