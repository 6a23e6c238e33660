"""`splatwise eval`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from splatwise.cli.flags import CapturePath, Color, Lpips, ModelPath, Output, Switch, Weights
from splatwise.core.errors import InputError
from splatwise.core.files import check_exists
from splatwise.core.output import METRICS, PICTURE_FILES, PICTURES, replacing, write_json
from splatwise.core.ranges import check_range
from splatwise.evaluation.inria_results import FILES as INRIA_FILES
from splatwise.evaluation.inria_results import write_inria_results

if TYPE_CHECKING:
    from splatwise.captures import Capture, View
    from splatwise.training.held_out import Metric

Split = Literal["test", "train", "all"]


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
    split: Split = "test",
    auto_masks: bool = True,
    lpips: Lpips = None,
    lpips_weights: Weights = None,
) -> None:
    """Score a model on a capture's photos: by default those that `train --eval` holds out.

    Args:
        model: A splat file in any format, or a run's folder, in the capture's coordinates.
        capture: Posed photos, or the output folder of a run that solved their poses.
        output: Where to write metrics.json, Inria's results.json, and each photo beside its render.
        background: What lies behind the model and behind transparent pixels, from 0 to 1.
        masks: A folder of images named like the photos, or one for all: black where masked.
        mask_mode: Whether masked pixels are left out of the scores, or must show the background.
        max_size: Photos with a longer side than this, in pixels, are shrunk, as in training.
        antialiased: For a model that was trained so, if its file does not say that.
        overwrite: Replace earlier scores in the output folder.
        split: The capture's test split, or else every 8th photo; or the others; or all of them.
        auto_masks: Without --masks, use those that the capture names or keeps in a usual place.
        lpips: Also score by LPIPS on VGG16: as its authors define it, or as Inria's code has it.
        lpips_weights: A folder with VGG16's weights, in place of downloading them.
    """
    check_range("background", background, 0, 1)
    check_exists(model, capture, masks)
    with replacing(output, [METRICS, *INRIA_FILES, PICTURE_FILES], overwrite=overwrite) as draft:
        from splatwise.backends import home_device
        from splatwise.captures import load_capture
        from splatwise.captures.landmarks import check_poses
        from splatwise.captures.masks import masks_for
        from splatwise.core.splats import rebased
        from splatwise.editing.opening import open_model
        from splatwise.training.appearance.matting import Matting
        from splatwise.training.held_out import evaluate as score
        from splatwise.training.split import warn_if_trained_on

        metric = lpips_metric(lpips, lpips_weights)
        splats = open_model(model, antialiased=antialiased)
        photos = load_capture(capture, max_size=max_size)
        check_poses(splats, photos, model, capture)
        views = _views_in(photos, split)
        if split == "test":
            warn_if_trained_on(model, photos, views)
        # All the photos are matched, as a folder may hold masks for none of those scored.
        found = masks_for(photos, _views_in(photos, "all"), masks, auto=auto_masks)
        (matting := Matting(background, found, mask_mode)).check()

        splats = rebased(splats, photos.origin).to(home_device())
        scores = score(
            splats,
            views,
            matting,
            scene_scale=photos.scale,
            pictures=draft / PICTURES,
            lpips=metric,
        )
        write_json(draft / METRICS, {"gaussians": len(splats)} | scores)
        write_inria_results(draft, scores, "ours")
    summary = summary_of(scores)
    kind = {"test": "test " if photos.test_views else "held-out ", "train": "training ", "all": ""}
    print(f"Wrote {output / METRICS}: {summary} on {len(scores['views'])} {kind[split]}photos")
    print(f"After a colour fit: PSNR {scores['fitted_psnr']:.2f} dB")


def lpips_metric(convention: Lpips, weights: Path | None) -> "Metric | None":
    """Its network is loaded here, so that a failure comes before any long work."""
    if not convention:
        if weights:
            raise InputError("--lpips-weights has no effect without --lpips")
        return None

    import torch

    from splatwise.evaluation.perceptual import load_network, lpips

    load_network(weights, torch.device("cpu"))
    return partial(lpips, convention=convention, weights=weights)


def summary_of(scores: Mapping[str, Any]) -> str:
    line = "PSNR {psnr:.2f} dB, SSIM {ssim:.3f}" + ", LPIPS {lpips:.3f}" * ("lpips" in scores)
    return line.format_map(scores)


def _views_in(capture: "Capture", split: Split) -> "list[View]":
    from splatwise.evaluation.splits import hold_out

    if split == "all":
        return sorted([*capture.train_views, *capture.test_views], key=lambda view: view.name)
    training, held_out = hold_out(capture)
    if split == "train" and not training:
        raise InputError("the capture has only test photos; give its folder for the others")
    return training if split == "train" else held_out
