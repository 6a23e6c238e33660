"""Time a whole training run, and say where the time goes."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import tyro

import splatwise
from splatwise.backends.cpu.launch import Kernels
from splatwise.captures.demo import write_demo_capture
from splatwise.training.densify.budget import BudgetDensifier

# By how the kernel's name ends.
PARTS = {
    "preprocess": "Cull, project and shade",
    "pairs": "Bin",
    "blend": "Sort and composite",
    "blend_surface": "Sort and composite",
    "l1_ssim_loss": "L1 + SSIM with its gradient",
    "blend_backward": "Composite backward",
    "blend_surface_backward": "Composite backward",
    "preprocess_backward": "Projection and SH backward, statistics, Adam",
}
DENSIFY, REST = "Densification", "Python, and waiting for photos"


def main(capture: Path | None = None, steps: int | None = None) -> None:
    """Train with the default settings on the `cpu` back end, and print a Markdown table.

    Args:
        capture: By default the demo's scene, at 640x480.
        steps: By default the recipe's own.
    """
    with tempfile.TemporaryDirectory() as folder, splatwise.use_backend("cpu"):
        if capture is None:
            write_demo_capture(capture := Path(folder), size=(640, 480))
        config = splatwise.TrainConfig(steps=steps, eval=True)
        trainer = splatwise.Trainer(splatwise.load_capture(capture), config)
        busy = time.process_time_ns()
        spent = profile(trainer.train)
        busy = time.process_time_ns() - busy
        psnr = trainer.evaluate()["psnr"]

    total, done = spent.total(), trainer.steps_done
    print(
        f"{done} steps, {trainer.num_gaussians:,} Gaussians, {total / 1e9:.1f} s, {psnr:.2f} dB\n"
    )
    print("| Part | ms a step | Share |\n|---|---|---|")
    for part in [*dict.fromkeys(PARTS.values()), DENSIFY, REST]:
        print(f"| {part} | {spent[part] / done / 1e6:.1f} | {spent[part] / total:.0%} |")
    if torch.get_num_threads() == 2 and os.environ.get("OMP_WAIT_POLICY") == "passive":
        # Threads that wait then use no processor time, so what is missing is one core's idling.
        print(f"\n{(2 * total - busy) / busy:.1%} of the work ran on one thread alone.")


def profile(run: Callable[[], object]) -> Counter[str]:
    """Nanoseconds in each part."""
    spent: Counter[str] = Counter()

    def timed(function: Callable[..., Any], part: Callable[..., str]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **named: Any) -> Any:
            start = time.perf_counter_ns()
            result = function(*arguments, **named)
            spent[part(*arguments)] += time.perf_counter_ns() - start
            return result

        return wrapper

    def kernel_part(_: Kernels, name: str) -> str:
        return next((part for ending, part in PARTS.items() if name.endswith(ending)), REST)

    with ExitStack() as patches:
        for owner, name, part in [
            (Kernels, "__call__", kernel_part),
            (BudgetDensifier, "after_step", lambda *_: DENSIFY),
        ]:
            patches.enter_context(patch.object(owner, name, timed(getattr(owner, name), part)))
        start = time.perf_counter_ns()
        run()
        spent[REST] += time.perf_counter_ns() - start - spent.total()
    return spent


if __name__ == "__main__":
    tyro.cli(main)
