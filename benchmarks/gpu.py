"""Check a GPU: run the back-end suite on it, then time it, beside gsplat if that is installed."""

import importlib.util
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from types import ModuleType
from unittest.mock import patch

import torch
import tyro
from torch import Tensor

import splatwise
from benchmarks.scenes import LEARNED, Arguments, surfaces
from benchmarks.stages import STAGES, profile
from benchmarks.timing import Table, Timer, best_seconds, print_table
from benchmarks.webgpu import compositors, training_steps
from splatwise.backends import webgpu
from splatwise.backends.cuda import splitting
from splatwise.backends.cuda.compositing import Reduction
from splatwise.backends.families import FAMILIES

MODES: dict[str, tuple[str, Arguments]] = {
    "3DGS": ("rasterization", {"packed": False}),
    "3DGS, packed": ("rasterization", {"packed": True}),
    "2DGS": ("rasterization_2dgs", {"render_mode": "RGB+D"}),
    "eval3d": ("rasterization", {"packed": False, "with_ut": True, "with_eval3d": True}),
    "unscented": ("rasterization", {"packed": False, "with_ut": True}),
}


def main(millions: tuple[float, ...] = (0.1, 1, 5), suite: bool = True) -> None:
    """Print Markdown tables of milliseconds at 1920x1080.

    Args:
        millions: The numbers of Gaussians.
        suite: Run the tests first.
    """
    usable = [kind for kind in BENCHMARKS if not FAMILIES[kind].obstacle()]
    if not usable:
        sys.exit("\n".join(f"no {kind}: {FAMILIES[kind].obstacle()}" for kind in BENCHMARKS))
    tests = [sys.executable, "-m", "pytest", "-m", "gpu"]
    status = subprocess.call(tests, cwd=Path(__file__).parents[1]) if suite else 0
    for kind in usable:
        device, description = next(iter(FAMILIES[kind].devices("").items()))
        for count in millions:
            print(f"\n## {count:g} million Gaussians, {kind} on {description}")
            scene = surfaces(round(1e6 * count), (1920, 1080))
            scene |= {name: x.to(device) for name, x in scene.items() if isinstance(x, Tensor)}
            for table in BENCHMARKS[kind](scene):
                print_table(table)
    sys.exit(status)


def cuda_tables(scene: Arguments) -> Iterator[Table]:
    yield variants(scene, event_seconds)
    if importlib.util.find_spec("gsplat"):
        yield beside(importlib.import_module("gsplat"), scene, event_seconds)


def webgpu_tables(scene: Arguments, timer: Timer = best_seconds) -> Iterator[Table]:
    yield compositors(webgpu.open_device(), scene, timer)
    yield training_steps(scene, ("webgpu", "cpu"), timer)


BENCHMARKS: dict[str, Callable[[Arguments], Iterator[Table]]] = {
    "cuda": cuda_tables,
    "webgpu": webgpu_tables,
}


def event_seconds(job: Callable[[], object], runs: int = 20) -> float:
    """The median time between CUDA events around a job."""
    job()  # compiles, and fills the allocator's cache
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(runs):
        torch.cuda.synchronize()
        start.record()
        job()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return float(median(times))


def variants(scene: Arguments, timer: Timer) -> Table:
    """Each stage, forward + backward, with each reduction, mode and type of SH."""
    yield ["Variant", *STAGES.values(), "whole step"]
    cases = [(kind.name.lower(), "cuda", kind, torch.float32) for kind in Reduction]
    cases.append(("folding, fixed order", "cuda:ordered", Reduction.FOLDING, torch.float32))
    cases.append(("folding, bfloat16 SH", "cuda", Reduction.FOLDING, torch.bfloat16))
    for label, name, reduction, dtype in cases:
        with splatwise.use_backend(name), patch.object(splitting, "REDUCTION", reduction):
            stages = list(profile(scene | {"colors": scene["colors"].to(dtype)}, timer))
        yield [label, *(" + ".join(f"{1e3 * s:.2f}" for s in times) for times in stages)]


def beside(rival: ModuleType, scene: Arguments, timer: Timer) -> Table:
    """Forward plus backward in each mode, and how far the results differ, by relative norm."""
    compared = ["image", "alpha", *(f"d {name}" for name in LEARNED)]
    yield ["Mode", "splatwise", rival.__name__, "speed-up", *compared]
    for mode, (function, options) in MODES.items():
        ours, theirs = (_step(getattr(x, function), scene | options) for x in (splatwise, rival))
        own_seconds = timer(ours)
        try:
            seconds = timer(theirs)
        except Exception as error:  # it builds its kernels at first use, which may fail in any way
            yield [mode, f"{1e3 * own_seconds:.2f}", f"failed: {error!r:.80}"]
            continue
        differences = [
            "none given" if x is None or y is None else f"{(x - y).norm() / y.norm():.0e}"
            for x, y in zip(ours(), theirs(), strict=True)
        ]
        times = [f"{1e3 * own_seconds:.2f}", f"{1e3 * seconds:.2f}", f"{seconds / own_seconds:.2f}"]
        yield [mode, *times, *differences]


def _step(
    render: Callable[..., tuple[Tensor, ...]], scene: Arguments
) -> Callable[[], list[Tensor | None]]:
    leaves = {name: scene[name].detach().requires_grad_() for name in LEARNED}
    shape, random = (1, scene["height"], scene["width"], 3), torch.Generator().manual_seed(0)
    upstream = torch.rand(shape, generator=random).to(scene["means"])

    def step() -> list[Tensor | None]:
        image, alpha, *_ = render(**scene | leaves)
        d = torch.autograd.grad(image[..., :3], [*leaves.values()], upstream, allow_unused=True)
        return [image.detach(), alpha.detach(), *d]

    return step


if __name__ == "__main__":
    tyro.cli(main)
