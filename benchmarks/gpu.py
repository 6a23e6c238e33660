"""Check this machine's GPUs, and print one report that can be pasted into a bug report.

Each device takes the self test and trains a scene. The back-end suite follows, and then the
kernels' times, beside gsplat's if that is installed.
"""

import importlib.util
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from statistics import median
from subprocess import PIPE, STDOUT, Popen
from types import ModuleType
from unittest.mock import patch

import torch
import tyro
from torch import Tensor

import splatwise
from benchmarks.devices import Device, find_devices, one_line, trial_table, try_device
from benchmarks.processes import apart
from benchmarks.scenes import LEARNED, Arguments, surfaces
from benchmarks.stages import STAGES, profile
from benchmarks.timing import Table, Timer, best_seconds, markdown
from benchmarks.webgpu import compositors, training_steps
from splatwise.backends import webgpu
from splatwise.backends.cuda import splitting
from splatwise.backends.cuda.compositing import Reduction
from splatwise.backends.families import FAMILIES
from splatwise.captures.demo import write_demo_capture
from splatwise.core.progress import say
from splatwise.version import SPLATWISE_VERSION

MODES: dict[str, tuple[str, Arguments]] = {
    "3DGS": ("rasterization", {"packed": False}),
    "3DGS, packed": ("rasterization", {"packed": True}),
    "2DGS": ("rasterization_2dgs", {"render_mode": "RGB+D"}),
    "eval3d": ("rasterization", {"packed": False, "with_ut": True, "with_eval3d": True}),
    "unscented": ("rasterization", {"packed": False, "with_ut": True}),
}
_PACKAGES = ("torch", "numpy", "cuda-bindings", "wgpu", "gsplat")
_MOST_FAILURES = 20


def main(
    millions: tuple[float, ...] = (0.1, 1, 5),
    size: tuple[int, int] = (1920, 1080),
    steps: int = 2000,
    photo_size: tuple[int, int] = (320, 240),
    suite: bool = True,
) -> None:
    """Print one report in Markdown. Progress goes to the standard error.

    Args:
        millions: The numbers of Gaussians at which to time the kernels.
        size: Of the picture that those draw.
        steps: Of the training on each device.
        photo_size: Of the demo scene's photos.
        suite: Run the back-end suite too.
    """
    cpu, *gpus = devices = find_devices()
    report = [*versions(), ""]
    report += [f"- No {x}: {FAMILIES[x].obstacle()}" for x in BENCHMARKS if FAMILIES[x].obstacle()]
    if not gpus:
        sys.exit("\n".join(report))

    with tempfile.TemporaryDirectory() as folder:
        write_demo_capture(Path(folder), size=photo_size)
        trials = {device: try_device(device, Path(folder), steps) for device in devices}
    report += [f"\n### The demo scene, {steps:,} steps at {photo_size[0]}x{photo_size[1]}"]
    report += [markdown(trial_table(trials, trials[cpu]))]
    failed = any(trial.failed for trial in trials.values())

    if suite:
        status, summary = run_suite()
        report += ["\n### The back-end suite\n", "```", *summary, "```"]
        failed |= status != 0

    sound = [device for device in gpus if not trials[device].failed]
    for device in {x.kind: x for x in reversed(sound)}.values():  # the best of each kind
        for count in millions:
            title = f"{count:g} million Gaussians at {size[0]}x{size[1]}, {device}"
            say(f"Timing {title}")
            try:
                tables = apart(timings, device, round(1e6 * count), size)
            except Exception as error:
                tables, failed = f"\nFAILED: {one_line(error)}", True
            report += [f"\n### Milliseconds for {title}", tables]
    print(*report, sep="\n")
    sys.exit(int(failed))


def versions() -> Iterator[str]:
    found = [f"{x} {metadata.version(x)}" for x in _PACKAGES if any(metadata.distributions(name=x))]
    yield f"## Splatwise {SPLATWISE_VERSION} on {platform.platform()}\n"
    yield f"Python {platform.python_version()}, {', '.join(found)}"
    if not FAMILIES["cuda"].obstacle() and torch.version.cuda:
        from cuda.bindings import driver

        from splatwise.backends.cuda.compiler import checked, version

        major, minor = divmod(checked(driver.cuDriverGetVersion())[0] // 10, 100)
        yield f"CUDA {torch.version.cuda}, NVRTC {version()}, a driver for CUDA {major}.{minor}"


def run_suite(*selection: str) -> tuple[int, list[str]]:
    """pytest's status, and the end of its output: the first failures, and the totals."""
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "--color=no", "--tb=short", *selection]
    failures, last = [], ""
    root = Path(__file__).parents[1]
    with Popen(command, cwd=root, stdout=PIPE, stderr=STDOUT, text=True) as suite:
        for line in suite.stdout or ():
            say(line := line.rstrip())
            failures += [line] * line.startswith(("FAILED", "ERROR", "Fatal"))
            last = line or last
    totals = f"{last.strip('= ')} (exit status {suite.returncode})"
    return suite.returncode, [*failures[:_MOST_FAILURES], totals]


def timings(device: Device, count: int, size: tuple[int, int]) -> str:
    place, scene = device.select(), surfaces(count, size)
    scene |= {name: x.to(place) for name, x in scene.items() if isinstance(x, Tensor)}
    return "\n".join(map(markdown, BENCHMARKS[device.kind](scene, device.backend)))


def cuda_tables(scene: Arguments, _: str) -> Iterator[Table]:
    yield variants(scene, event_seconds)
    if importlib.util.find_spec("gsplat"):
        yield beside(importlib.import_module("gsplat"), scene, event_seconds)


def webgpu_tables(
    scene: Arguments, name: str = "webgpu", timer: Timer = best_seconds
) -> Iterator[Table]:
    yield compositors(webgpu.open_device(name.partition(":")[2]), scene, timer)
    yield training_steps(scene, (name, "cpu"), timer)


BENCHMARKS: dict[str, Callable[[Arguments, str], Iterator[Table]]] = {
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
