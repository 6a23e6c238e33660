"""Scoring a model on photos that it has not seen."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from splatwise.captures import View
from splatwise.core.errors import InputError
from splatwise.core.pictures import to_picture, write_png
from splatwise.core.splats import Splats
from splatwise.evaluation.metrics import psnr
from splatwise.ops.losses import ssim
from splatwise.training.appearance.targets import background_of, ignores_masked, target_of
from splatwise.training.config import TrainConfig
from splatwise.training.step.drawing import draw

_HOLD_OUT_EVERY = 8
_PERFECT_PSNR = 100.0  # stands for infinity, which JSON lacks


def hold_out(views: Sequence[View]) -> tuple[list[View], list[View]]:
    """The views to train on and those to score on: every 8th by name, from the first."""
    if len(views) < 2:
        raise InputError("holding out photos for evaluation needs a capture of 2 photos or more")
    training = sorted(views, key=lambda view: view.name)
    held_out = training[::_HOLD_OUT_EVERY]
    del training[::_HOLD_OUT_EVERY]
    return training, held_out


@torch.no_grad()
def evaluate(
    splats: Splats,
    views: Sequence[View],
    *,
    scene_scale: float,
    antialiased: bool,
    pictures: Path | None = None,
    config: TrainConfig | None = None,  # for its background and its sense of masks
    photo_of: Callable[[View], Tensor] = View.photo,  # as `TrainState.step` takes them
) -> dict[str, Any]:
    """Mean `psnr` and `ssim`, and each view's. `pictures` gets each photo beside its render.

    A random background is scored as black. Ignored pixels count for nothing in PSNR; in SSIM they
    are black on both sides. A photo that is all ignored is left out.
    """
    config = config or TrainConfig()
    background = background_of(config)
    if pictures is not None:
        pictures.mkdir(parents=True, exist_ok=True)
    scores: list[dict[str, Any]] = []
    for index, view in enumerate(views):
        pixels = photo_of(view).to(splats.means.device)
        if ignores_masked(config) and not pixels[..., 3:].any():
            continue
        target = target_of(view.camera, pixels, config, background)
        image, _ = draw(
            splats,
            view.camera,
            scene_scale=scene_scale,
            antialiased=antialiased,
            background=background,
        )
        image, photo = image.clamp(0, 1), target.photo
        image = target.appearance(image) if target.appearance else image
        decibels = psnr(image, photo).item()
        if ignores_masked(config):
            decibels += 10 * math.log10((pixels[..., 3:] / 255).square().mean())
        scores.append(
            {
                "name": view.name,
                "psnr": min(decibels, _PERFECT_PSNR),
                "ssim": ssim(image, photo).item(),
            }
        )
        if pictures is not None:
            # Numbered, since photos in different folders may share a name.
            path = pictures / f"{index:03d}_{Path(view.name).stem}.png"
            write_png(path, to_picture(torch.cat([photo, image], dim=1)))
    if not scores:
        raise InputError(f"there is nothing to score: {config.masks} hides every held-out photo")
    means = {key: fmean(score[key] for score in scores) for key in ("psnr", "ssim")}
    return {**means, "views": scores}
