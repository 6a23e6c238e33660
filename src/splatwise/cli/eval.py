"""`splatwise eval`."""

from pathlib import Path
from typing import Literal

from splatwise.cli.flags import CapturePath, Color, ModelPath, Output, Switch
from splatwise.core.errors import InputError
from splatwise.core.output import (
    METRICS,
    PICTURE_FILES,
    PICTURES,
    check_output,
    make_writable,
    write_json,
)
from splatwise.core.ranges import check_range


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
    check_range("background", background, 0, 1)
    if mask_mode != "ignore" and not masks:
        raise InputError("mask_mode has no effect without masks")

    from splatwise.backends import home_device
    from splatwise.captures import load_capture
    from splatwise.captures.masks import find_masks
    from splatwise.core.splats import rebased
    from splatwise.editing.opening import open_model
    from splatwise.evaluation.splits import hold_out
    from splatwise.training.appearance.matting import Matting
    from splatwise.training.held_out import evaluate as score

    splats = open_model(model, antialiased=antialiased)
    photos = load_capture(capture, max_size=max_size)
    check_output(output, [METRICS, PICTURE_FILES], overwrite=overwrite)
    _, held_out = hold_out(photos.views)
    matting = Matting(background, find_masks(masks, held_out) if masks else {}, mask_mode)
    make_writable(output)
    for stale in [*output.glob(METRICS), *output.glob(PICTURE_FILES)]:
        stale.unlink()

    splats = rebased(splats, photos.origin).to(home_device())
    scores = score(splats, held_out, matting, scene_scale=photos.scale, pictures=output / PICTURES)
    write_json(output / METRICS, {"gaussians": len(splats)} | scores)
    summary = "PSNR {psnr:.2f} dB, SSIM {ssim:.3f}".format_map(scores)
    print(f"Wrote {output / METRICS}: {summary} on {len(scores['views'])} held-out photos")
