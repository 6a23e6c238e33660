"""Training's time and peak memory at the usual size, and with ten times as much of each input.

Memory is read from /proc, so this needs Linux. The largest case takes 8 GB, and 6 GB of disk.
"""

import math
import os
import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import tyro
from PIL import Image
from scipy.spatial.transform import Rotation
from torch.nn.functional import normalize

import splatwise
from benchmarks.processes import apart
from benchmarks.timing import Table, print_table
from splatwise.captures.colmap import ColmapCamera, ColmapImage, Model, write_model
from splatwise.core.morton import morton_order
from splatwise.formats import write_ply
from splatwise.training.appearance.matting import Matting
from splatwise.training.densify.budget import BudgetDensifier
from splatwise.training.held_out import evaluate
from splatwise.training.run.folder import train_to_folder
from splatwise.training.trainer import StepReport

Figures = dict[str, tuple[float, int]]  # seconds and bytes, by stage


class Case(NamedTuple):
    gaussians: int = 500_000
    pixels: int = 1_000_000
    photos: int = 200


USUAL = Case()
CASES = {
    "Usual": USUAL,
    "5M Gaussians": USUAL._replace(gaussians=10 * USUAL.gaussians),
    "10 megapixels": USUAL._replace(pixels=10 * USUAL.pixels),
    "2,000 photos": USUAL._replace(photos=10 * USUAL.photos),
}
LONG = Case(gaussians=5000, pixels=128 * 96, photos=50)

# The recipe then has its one round of growth after step 10, and full-size photos from step 19 on.
_STEPS, _ROUND, _FULL_SIZE = 24, 10, 18
_MAX_SIZE = 10_000  # pixels; no photo is shrunk
_CACHE_MB = 300  # under what any case's photos take


def main(sizes: bool = True, long_steps: int = 20_000) -> None:
    """Print Markdown tables for the `cpu` back end.

    Args:
        sizes: Whether to measure the four sizes.
        long_steps: The length of the run whose memory is followed, or 0 for none.
    """
    if sizes:
        print_table(by_size({name: measure(case) for name, case in CASES.items()}))
    if long_steps:
        with _files(LONG) as folder:
            held = apart(follow, folder, LONG, long_steps)
        print_table(iter([["Step", *map(str, held)], ["MB", *map("{:.1f}".format, held.values())]]))


def by_size(results: dict[str, Figures]) -> Table:
    """The first case is the usual one, and the second has ten times its Gaussians."""
    yield ["Stage", *results, "Bytes for each more Gaussian"]
    usual, crowded, *_ = results.values()
    for stage in usual:
        cells = [f"{x[stage][0]:.2f} s, {x[stage][1] / 1e6:,.0f} MB" for x in results.values()]
        each = (crowded[stage][1] - usual[stage][1]) / (9 * USUAL.gaussians)
        yield [stage, *cells, f"{each:,.0f}"]


class Stages:
    """Each stage's median seconds, and its peak bytes above what the imports take."""

    def __init__(self) -> None:
        self._idle = _memory("VmRSS")
        self._runs: dict[str, list[tuple[float, int]]] = defaultdict(list)

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        start = time.perf_counter()
        yield
        self._runs[name].append((time.perf_counter() - start, _memory("VmHWM") - self._idle))

    def figures(self) -> Figures:
        return {
            name: (statistics.median(run[0] for run in runs), max(run[1] for run in runs))
            for name, runs in self._runs.items()
        }


def measure(case: Case) -> Figures:
    with _files(case) as folder:
        return apart(_train, folder, case) | apart(_resume, folder)


def _train(folder: Path, case: Case) -> Figures:
    stage = Stages()

    def after_step(densifier: BudgetDensifier, model: Any, step: int) -> None:
        if step + 1 == _ROUND:
            with stage("Round of densification"):
                densify(densifier, model, step)

    config = _config(folder, case, steps=_STEPS, photo_cache_mb=_CACHE_MB)
    with stage("Start"):
        capture = splatwise.load_capture(folder, max_size=_MAX_SIZE)
        trainer = splatwise.Trainer(capture, config)
    with stage("Read every photo"):  # which leaves the cache full for all that follows
        for index, view in enumerate(capture.views):
            trainer._photos.take((index, (view.camera.width, view.camera.height)))

    densify = BudgetDensifier.after_step
    with patch.object(BudgetDensifier, "after_step", after_step):
        for step in range(_STEPS):
            with stage("Step") if step >= _FULL_SIZE else nullcontext():
                trainer.step()
    with stage("Checkpoint"):
        trainer.save(folder / "checkpoint.npz")
    with stage("Save the model"):
        write_ply(folder / "splats.ply", trainer.splats())
    with stage("Score a photo"):
        evaluate(trainer.splats(), capture.views[:1], Matting(), scene_scale=1)
    return stage.figures()


def _resume(folder: Path) -> Figures:
    with (stage := Stages())("Resume"):
        capture = splatwise.load_capture(folder, max_size=_MAX_SIZE)
        splatwise.Trainer(capture, resume=folder / "checkpoint.npz")
    return stage.figures()


def follow(folder: Path, case: Case, steps: int) -> dict[int, float]:
    """Megabytes above what the imports take, after each tenth of a whole run of the command."""
    idle, held = _memory("VmRSS"), {}

    def note(report: StepReport) -> None:
        if report.step % (steps // 10) == 0:
            held[report.step] = (_memory("VmRSS") - idle) / 1e6

    config = _config(folder, case, steps=steps, checkpoint_every=steps // 20)
    train_to_folder(folder, folder / "run", config, watch=lambda *_: nullcontext(note))
    return held


def write_case(folder: Path, case: Case) -> None:
    """A round room from near its middle: a photo sees a tenth. More Gaussians are smaller."""
    random, count = torch.Generator().manual_seed(0), case.gaussians
    means = normalize(torch.randn(count, 3, generator=random))
    means *= 4 + 2 * torch.rand(count, 1, generator=random)
    model = splatwise.Splats(
        means[morton_order(means)],  # as training keeps them
        torch.randn(count, 4, generator=random),
        math.log(10 / count**0.5) + 0.6 * torch.randn(count, 3, generator=random),
        2 * torch.randn(count, generator=random),
        torch.randn(count, 1, 3, generator=random),
        torch.full((count, 15, 3), 0.01),
    )
    write_ply(folder / "start.ply", model)

    rng, width = np.random.default_rng(0), round((case.pixels * 4 / 3) ** 0.5)
    size = width, width * 3 // 4
    blotches = Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8))
    blotches.resize(size).save(folder / "photo.jpg")
    (folder / "images").mkdir()
    images = []
    for index, (x, y, z, w) in enumerate(Rotation.random(case.photos, rng).as_quat()):
        images.append(
            ColmapImage(f"{index:05}.jpg", 1, (w, x, y, z), tuple(rng.uniform(-0.5, 0.5, 3)))
        )
        os.link(folder / "photo.jpg", folder / "images" / images[-1].name)
    camera = ColmapCamera("PINHOLE", *size, (0.7 * width, 0.7 * width, width / 2, size[1] / 2))
    points = means[:1000].double().numpy()
    write_model(folder / "sparse/0", Model({1: camera}, images, points, np.zeros((1000, 3), "u1")))


def _config(folder: Path, case: Case, **settings: Any) -> splatwise.TrainConfig:
    """The budget is the start's size: pruning and growing at the cap is when most is held."""
    settings |= {"init": folder / "start.ply", "max_gaussians": case.gaussians}
    return splatwise.TrainConfig(max_size=_MAX_SIZE, backend="cpu", **settings)


@contextmanager
def _files(case: Case) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        write_case(Path(folder), case)
        yield Path(folder)


def _memory(key: str) -> int:
    (kilobytes,) = re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


if __name__ == "__main__":
    tyro.cli(main)
