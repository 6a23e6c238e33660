"""Scoring a model on photos that it has not seen, matted as in training."""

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
from splatwise.evaluation.color_fit import fit_colors
from splatwise.evaluation.metrics import psnr
from splatwise.ops.losses import ssim
from splatwise.rendering.render import render
from splatwise.training.appearance.matting import Matting
from splatwise.training.sample import Sample

Metric = Callable[[Tensor, Tensor], Tensor]

_PERFECT_PSNR = 100.0  # stands for infinity, which JSON lacks


@torch.no_grad()
def evaluate(
    splats: Splats,
    views: Sequence[View],
    matting: Matting,
    *,
    scene_scale: float,
    pictures: Path | None = None,
    lpips: Metric | None = None,
) -> dict[str, Any]:
    """Mean `psnr`, `ssim` and `fitted_psnr` (after `fit_colors`), any `lpips`, and each view's.

    `pictures` gets each photo beside its render. A random background is scored as black. Ignored
    pixels count for nothing in PSNR; in SSIM they are black on both sides. A photo that is all
    ignored is left out.
    """
    if pictures is not None:
        pictures.mkdir(parents=True, exist_ok=True)
    modules = matting.around()
    scores: list[dict[str, Any]] = []
    for index, view in enumerate(views):
        sample = Sample(view.camera, torch.from_numpy(matting.decode(view)), splats.means.device)
        weights = sample.mask if matting.ignores_masked else None
        if weights is not None and not weights.any():
            continue
        for module in modules:
            module.prepare(sample)
        drawn = render(
            splats,
            view.camera,
            planes=["color"],
            background=sample.background,
            scene_scale=scene_scale,
        )
        drawn.color = drawn.color.clamp(0, 1)
        for module in modules:
            module(drawn, sample)
        scores.append({"name": view.name} | _scores(drawn.color, sample.photo, weights))
        if lpips:
            scores[-1]["lpips"] = lpips(drawn.color, sample.photo).item()
        if pictures is not None:
            # Numbered, since photos in different folders may share a name.
            path = pictures / f"{index:03d}_{Path(view.name).stem}.png"
            write_png(path, to_picture(torch.cat([sample.photo, drawn.color], dim=1)))
    if not scores:
        raise InputError("there is nothing to score: a mask hides every held-out photo")
    means = {key: fmean(score[key] for score in scores) for key in scores[0] if key != "name"}
    return {**means, "views": scores}


def _scores(image: Tensor, photo: Tensor, weights: Tensor | None) -> dict[str, float]:
    """Both images are already times any `weights`."""
    ignored = 0 if weights is None else 10 * math.log10(weights.square().mean())
    plain, fitted = (
        min(psnr(x, photo).item() + ignored, _PERFECT_PSNR)
        for x in (image, fit_colors(image, photo, weights))
    )
    # The fit looks at only some of the pixels, so where there is nothing to gain it may lose.
    return {"psnr": plain, "ssim": ssim(image, photo).item(), "fitted_psnr": max(plain, fitted)}
