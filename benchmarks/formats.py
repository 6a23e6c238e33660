"""Each format's speed on a million Gaussians, or its size and loss on a trained model.

python -m benchmarks.formats
python -m benchmarks.formats --model garden/splats.ply --capture captures/garden
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro

import splatwise
from benchmarks.timing import best_seconds
from splatwise.core.splats import Splats
from splatwise.evaluation.splits import hold_out
from splatwise.formats.catalog import FormatName
from splatwise.training.appearance.matting import Matting
from splatwise.training.held_out import evaluate

FILES: dict[FormatName, str] = {
    "ply": "model.ply",
    "npz": "model.npz",
    "glb": "model.glb",
    "ply_compressed": "model.compressed.ply",
    "splat": "model.splat",
    "spz": "model.spz",
    "spz3": "older.spz",
    "sog": "model.sog",
    "png": "folder",
}


def main(
    model: Path | None = None,
    capture: Path | None = None,
    count: int = 1_000_000,
    only: tuple[FormatName, ...] = tuple(FILES),
) -> None:
    """Print a Markdown table.

    Args:
        model: A trained model. By default, random Gaussians of degree 3, the hardest to pack.
        capture: The model's capture, for PSNR on its held-out photos.
        count: The number of random Gaussians.
        only: The formats to measure.
    """
    warnings.simplefilter("ignore")  # that .splat has no harmonics, and the like
    splats = splatwise.load(model) if model else random_model(count)
    score = scorer(capture) if capture else None
    print(
        f"{len(splats):,} Gaussians of degree {splats.sh_degree}, {torch.get_num_threads()} threads"
    )
    original = score(splats) if score else 0
    if score:
        print(f"Held-out PSNR {original:.2f} dB")
    print("| Format | MB | Save, s | Load, s |" + " Loss, dB |" * bool(score))
    print("|---" * (4 + bool(score)) + "|")
    for name in only:
        with tempfile.TemporaryDirectory() as folder:
            path, start = Path(folder, FILES[name]), time.perf_counter()
            size = splatwise.save(path, splats, format=name)
            saving = time.perf_counter() - start
            loading = best_seconds(partial(splatwise.load, path), 1, least_runs=1)
            loss = f" {original - score(splatwise.load(path)):z.2f} |" if score else ""
            print(f"| {name} | {size / 1e6:.1f} | {saving:.2f} | {loading:.3f} |{loss}", flush=True)
            if name == "ply":
                bare = best_seconds(partial(np.fromfile, path, np.uint8), 1)
                print(f"| `numpy.fromfile` of the PLY | | | {bare:.3f} |" + " |" * bool(score))


def random_model(count: int) -> Splats:
    normal = partial(torch.randn, count, generator=torch.Generator().manual_seed(0))
    return Splats(
        normal(3) * 5, normal(4), normal(3) - 5, normal() * 2, normal(1, 3), normal(15, 3) * 0.1
    )


def scorer(capture: Path) -> Callable[[Splats], float]:
    photos = splatwise.load_capture(capture)
    eyes = torch.stack([view.camera.viewmat.inverse()[:3, 3] for view in photos.views])
    radius = float((eyes - eyes.mean(dim=0)).norm(dim=1).max())

    def score(splats: Splats) -> float:
        scores = evaluate(splats, hold_out(photos)[1], Matting(), scene_scale=radius)
        return float(scores["psnr"])

    return score


if __name__ == "__main__":
    tyro.cli(main)
