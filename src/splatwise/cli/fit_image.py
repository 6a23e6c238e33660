"""`splatwise fit-image`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from splatwise.cli.flags import Output, Switch
from splatwise.core.files import check_exists
from splatwise.core.output import METRICS, MODEL, replacing, write_json
from splatwise.core.progress import progress
from splatwise.core.ranges import check_range

if TYPE_CHECKING:
    from PIL.Image import Image

    from splatwise.training.image_fit import ImageFit

_RESULT, _ANIMATION = "fit.png", "fitting.webp"

_PIXELS_PER_GAUSSIAN = 8
_MAX_GAUSSIANS = 10_000_000
_ANIMATION_FRAMES, _ANIMATION_SIDE = 30, 512
_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 100, 1500
_PERFECT_PSNR = 100.0  # stands for infinity, which JSON lacks


def fit_image(
    picture: Annotated[Path, tyro.conf.arg(metavar="PICTURE")],
    /,
    output: Output = Path("fit"),
    gaussians: int | None = None,
    steps: int = 500,
    max_size: int = 1024,
    seed: int = 0,
    overwrite: Switch = False,
) -> None:
    """Fit Gaussians to one picture, and film the fitting.

    Args:
        picture: An image file.
        output: Where to write fit.png, fitting.webp, splats.ply and metrics.json.
        gaussians: How many. By default, one for every 8 pixels.
        steps: Optimisation steps.
        max_size: A picture with a longer side than this, in pixels, is shrunk first.
        seed: Seeds the Gaussians' first places.
        overwrite: Replace an earlier fit in the output folder.
    """
    check_range("steps", steps, 1)
    check_range("max_size", max_size, 1)
    check_range("gaussians", gaussians, 1, _MAX_GAUSSIANS)
    check_range("seed", seed, 0, 2**63 - 1)
    check_exists(picture)
    with replacing(output, [MODEL, METRICS, _RESULT, _ANIMATION], overwrite=overwrite) as draft:
        metrics = _fit_into(draft, picture, gaussians, steps, max_size, seed)
    summary = "{width}x{height}, {gaussians:,} Gaussians, PSNR {psnr:.2f} dB in {seconds} s"
    print(f"Wrote {output / _RESULT}: {summary.format_map(metrics)}")
    print(f"Open {output / _ANIMATION} in a browser to see it form.")


def _fit_into(
    folder: Path, picture: Path, gaussians: int | None, steps: int, max_size: int, seed: int
) -> dict[str, float]:
    import numpy as np
    import torch

    from splatwise.backends import chosen_name
    from splatwise.captures.photos import bounded, read_photo, resize
    from splatwise.core.pictures import to_picture, write_png
    from splatwise.editing.frame_files import write_webp
    from splatwise.evaluation.metrics import psnr
    from splatwise.formats.ply import write_ply
    from splatwise.training.image_fit import ImageFit
    from splatwise.training.step.backend_selection import require_backend

    require_backend(chosen_name())
    pixels = read_photo(picture, upright=True)[..., :3]  # transparent pixels are black
    width, height = size = bounded((pixels.shape[1], pixels.shape[0]), max_size)
    target = torch.from_numpy(np.ascontiguousarray(resize(pixels, size)))

    gaussians = gaussians or min(-(-width * height // _PIXELS_PER_GAUSSIAN), _MAX_GAUSSIANS)
    fit = ImageFit(target, gaussians, steps, seed)
    start = time.perf_counter()
    frames = _fit_and_record(fit, steps, bounded(size, _ANIMATION_SIDE))
    seconds = round(time.perf_counter() - start, 1)

    result = to_picture(fit.render())
    score = psnr(torch.from_numpy(np.array(result)) / 255, target / 255).item()
    metrics = {"gaussians": gaussians, "steps": steps, "seconds": seconds}
    metrics |= {"width": width, "height": height, "psnr": min(score, _PERFECT_PSNR)}
    write_ply(folder / MODEL, fit.model.splats())
    write_png(folder / _RESULT, result)
    durations = [_FRAME_MILLISECONDS] * (len(frames) - 1) + [_LAST_FRAME_MILLISECONDS]
    write_webp(folder / _ANIMATION, frames, durations)
    write_json(folder / METRICS, metrics)
    return metrics


def _fit_and_record(fit: "ImageFit", steps: int, size: tuple[int, int]) -> list["Image"]:
    import numpy as np

    from splatwise.core.pictures import to_picture

    # Most of what the eye can see happens early, so the frames come ever further apart.
    recorded = set(np.geomspace(1, steps, _ANIMATION_FRAMES).round().tolist())
    frames = [to_picture(fit.render()).resize(size)]
    with progress("Fitting", steps) as advance:
        for step in range(steps):
            advance(f"loss {fit.step(step):.4f}")
            if step + 1 in recorded:
                frames.append(to_picture(fit.render()).resize(size))
    return frames
