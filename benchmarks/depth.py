"""What depth priors gain on the demo's scene, from few photos."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import tyro
from scipy.ndimage import zoom

import splatwise
from splatwise.captures import Capture
from splatwise.captures.demo.capture import demo_depth, write_demo_capture
from splatwise.priors.maps import Map, write_map

TRAINING_VIEWS, HELD_OUT_VIEWS = 6, 7  # only their first cameras coincide
NOISE = 0.02  # of the scene's median inverse depth: once for each pixel, and once as a smooth warp


class Score(NamedTuple):
    psnr: float
    depth_error: float  # mean |rendered - true| / true, over the pixels that show the scene


def main(points: tuple[int, ...] = (600, 0), seeds: int = 3, steps: int | None = None) -> None:
    """Train with and without `depth`, and print a Markdown table of the means over the seeds.

    Args:
        points: Sizes of the sparse model. With 0, all that the demo has.
        seeds: Runs of each kind.
        steps: By default the recipe's own.
    """
    print("| Points | PSNR | With depth | Depth error | With depth |\n|---|---|---|---|---|")
    for count in points:
        runs = [list(compare(count, seed, steps=steps)) for seed in range(seeds)]
        plain, guided = (Score(*score) for score in np.mean(runs, axis=0))
        print(
            f"| {count or 'all'} | {plain.psnr:.2f} dB | {guided.psnr:.2f} dB "
            f"| {plain.depth_error:.2%} | {guided.depth_error:.2%} |",
            flush=True,
        )


def compare(
    points: int, seed: int, size: tuple[int, int] = (320, 240), steps: int | None = None
) -> Iterator[Score]:
    """The held-out scores without the maps, and then with them."""
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_demo_capture(folder / "training", TRAINING_VIEWS, size)
        write_demo_capture(folder / "held-out", HELD_OUT_VIEWS, size)
        capture, held_out = (splatwise.load_capture(folder / x) for x in ("training", "held-out"))
        if points:
            kept = torch.from_numpy(rng.choice(len(capture.points), points, replace=False))
            capture = replace(capture, points=capture.points[kept], colors=capture.colors[kept])
        for index, view in enumerate(capture.views):
            guess = like_a_network(demo_depth(index, TRAINING_VIEWS, size), rng)
            write_map(folder / "depth" / f"{view.name}.npy", guess)
        for depth in (None, folder / "depth"):
            config = splatwise.TrainConfig(seed=seed, steps=steps, depth=depth)
            yield score(splatwise.Trainer(capture, config).train(), held_out, size)


def like_a_network(depth: Map, rng: np.random.Generator) -> Map:
    """Inverse depth with noise, and with a scale and a shift of its own."""
    warp = zoom(rng.normal(size=(4, 4)), np.divide(depth.shape, 4))
    noise = NOISE / np.median(depth[np.isfinite(depth)]) * (warp + rng.normal(size=depth.shape))
    return np.asarray((1 / depth + noise) * rng.uniform(2, 20) + rng.uniform(-1, 1), np.float32)


def score(splats: splatwise.Splats, capture: Capture, size: tuple[int, int]) -> Score:
    scores = []
    for index, view in enumerate(capture.views[1:], 1):
        drawn = splatwise.render(splats, view.camera, planes=("color", "depth"))
        true = torch.from_numpy(demo_depth(index, HELD_OUT_VIEWS, size))
        error = (drawn.depth / true - 1)[true.isfinite()].abs().mean()
        psnr = splatwise.psnr(drawn.color.clamp(0, 1), view.photo() / 255)
        scores.append((float(psnr), float(error)))
    return Score(*np.mean(scores, axis=0))


if __name__ == "__main__":
    tyro.cli(main)
