"""`fit-image`: from a picture on disk to a fitted model and a film of the fitting."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from splatwise.captures.photos import bounded, read_photo, resize
from splatwise.core.errors import InputError
from splatwise.core.output import METRICS, MODEL, check_output, make_writable, write_json
from splatwise.core.pictures import to_picture, write_png
from splatwise.core.progress import progress
from splatwise.editing.frame_files import write_webp
from splatwise.evaluation.metrics import psnr
from splatwise.formats.ply import write_ply
from splatwise.training.image_fit import ImageFit

RESULT, FILM = "fit.png", "fitting.webp"

_PIXELS_PER_GAUSSIAN = 8
_MAX_GAUSSIANS = 10_000_000
_FILM_FRAMES, _FILM_SIDE = 30, 512
_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 100, 1500
_PERFECT_PSNR = 100.0  # stands for infinity, which JSON lacks


def fit_to_folder(
    path: Path,
    folder: Path,
    *,
    gaussians: int | None,
    steps: int,
    max_size: int,
    seed: int,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Fit the picture, over black and at most `max_size` pixels long, and return the figures."""
    for name, value in (("steps", steps), ("max_size", max_size)):
        if value < 1:
            raise InputError(f"{name} must be 1 or more, not {value}")
    if gaussians is not None and not 1 <= gaussians <= _MAX_GAUSSIANS:
        raise InputError(f"gaussians must be from 1 to {_MAX_GAUSSIANS:,}, not {gaussians}")
    if not 0 <= seed < 2**63:
        raise InputError(f"seed must be from 0 to 2^63 - 1, not {seed}")
    check_output(folder, [MODEL, METRICS, RESULT, FILM], overwrite=overwrite)
    pixels = read_photo(path, upright=True)[..., :3]
    width, height = size = bounded((pixels.shape[1], pixels.shape[0]), max_size)
    picture = torch.from_numpy(np.ascontiguousarray(resize(pixels, size))) / 255
    make_writable(folder)

    gaussians = gaussians or min(-(-width * height // _PIXELS_PER_GAUSSIAN), _MAX_GAUSSIANS)
    fit = ImageFit(picture, gaussians, steps, seed)
    start = time.perf_counter()
    frames = _fit_and_film(fit, steps, bounded(size, _FILM_SIDE))
    seconds = round(time.perf_counter() - start, 1)

    result = to_picture(fit.render())
    score = psnr(torch.from_numpy(np.array(result)) / 255, picture).item()
    figures = {"gaussians": gaussians, "steps": steps, "seconds": seconds}
    figures |= {"width": width, "height": height, "psnr": min(score, _PERFECT_PSNR)}
    write_ply(folder / MODEL, fit.model.splats())
    write_png(folder / RESULT, result)
    durations = [_FRAME_MILLISECONDS] * (len(frames) - 1) + [_LAST_FRAME_MILLISECONDS]
    write_webp(folder / FILM, frames, durations)
    write_json(folder / METRICS, figures)
    return figures


def _fit_and_film(fit: ImageFit, steps: int, size: tuple[int, int]) -> list[Image.Image]:
    # Most of what the eye can see happens early, so the frames come ever further apart.
    filmed = set(np.geomspace(1, steps, _FILM_FRAMES).round().tolist())
    frames = [to_picture(fit.render()).resize(size)]
    with progress("Fitting", steps) as advance:
        for step in range(steps):
            advance(f"loss {fit.step(step):.4f}")
            if step + 1 in filmed:
                frames.append(to_picture(fit.render()).resize(size))
    return frames
