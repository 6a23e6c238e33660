"""The commands that draw a model."""

from pathlib import Path
from typing import Literal

from splatwise.cli.flags import CapturePath, Color, ModelPath, Output, Switch
from splatwise.core.output import METRICS
from splatwise.training.config import TrainConfig, check_together


def evaluate(
    model: ModelPath,
    capture: CapturePath,
    /,
    output: Output,
    background: Color = (0.0, 0.0, 0.0),
    masks: Path | None = None,
    mask_mode: Literal["ignore", "transparent"] = "ignore",
    max_size: int | None = None,
    antialiased: Switch = False,
    overwrite: Switch = False,
) -> None:
    """Score a model on every 8th photo of a capture: those that `train --eval` holds out.

    Args:
        model: A splat file in any format, or a run's folder, in the capture's coordinates.
        capture: Posed photos, or the output folder of a run that solved their poses.
        output: Where to write metrics.json, and each photo beside its render.
        background: What lies behind the model and behind transparent pixels, from 0 to 1.
        masks: A folder with an image for each photo, black where the photo is masked.
        mask_mode: Whether masked pixels are left out of the scores, or must show the background.
        max_size: Photos with a longer side than this, in pixels, are shrunk, as in training.
        antialiased: For a model that was trained so, if its file does not say that.
        overwrite: Replace earlier scores in the output folder.
    """
    config = TrainConfig(background=background, masks=masks, mask_mode=mask_mode)
    check_together(config)

    from splatwise.captures import load_capture
    from splatwise.editing.opening import open_model
    from splatwise.training.run.scoring import score_to_folder

    splats = open_model(model, antialiased=antialiased)
    photos = load_capture(capture, max_size=max_size)
    figures = score_to_folder(splats, photos, output, config, overwrite=overwrite)
    scores = "PSNR {psnr:.2f} dB, SSIM {ssim:.3f}".format_map(figures)
    print(f"Wrote {output / METRICS}: {scores} on {len(figures['views'])} held-out photos")
