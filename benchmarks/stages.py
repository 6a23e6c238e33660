"""Time each stage of a render and its loss, forward and backward, on each instruction set."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import tyro

import splatwise
from benchmarks.scenes import LEARNED, SCENES, Arguments
from benchmarks.timing import best_seconds
from splatwise.backends import backend_for
from splatwise.backends.interface import Backend

INSTRUCTION_SETS = tuple(name for name in splatwise.available_backends() if name.startswith("cpu:"))
STAGES = {
    "cull": "cull",
    "project": "project",
    "shade": "shade",
    "composite": "composite",
    "l1_ssim_loss": "loss",
}


def main(
    scenes: tuple[str, ...] = tuple(SCENES),
    backends: tuple[str, ...] = INSTRUCTION_SETS,
    threads: int = torch.get_num_threads(),
) -> None:
    """Print a Markdown table of milliseconds, as forward + backward."""
    torch.set_num_threads(threads)
    columns = ["Scene", "Back end", *STAGES.values(), "whole step"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name in scenes:
        scene = SCENES[name]()
        for backend in backends:
            with splatwise.use_backend(backend):
                cells = [" + ".join(f"{1e3 * s:.1f}" for s in times) for times in profile(scene)]
            print("|", " | ".join([name, backend, *cells]), "|", flush=True)


def profile(
    scene: Arguments, timer: Callable[[Callable[[], object]], float] = best_seconds
) -> Iterator[list[float]]:
    """Seconds for each of `STAGES`, then for the whole step through autograd."""
    leaves = {name: scene[name].detach().requires_grad_() for name in LEARNED}
    photo = torch.full((1, scene["height"], scene["width"], 3), 0.5, device=scene["means"].device)

    def step() -> None:
        image, _, _ = splatwise.rasterization(**scene | leaves)
        torch.autograd.grad(splatwise.photometric_loss(image, photo), list(leaves.values()))

    for jobs in _recorded(backend_for(photo), step):
        with torch.no_grad():
            seconds = [timer(job) for job in jobs]
        yield seconds
    yield [timer(step)]


def _recorded(backend: Backend, step: Callable[[], None]) -> list[list[Callable[[], object]]]:
    """The calls that `step` makes to each stage and its pullback, ready to be made again.

    Replaying real arguments matters: a backward pass skips whatever got no gradient.
    """
    jobs: dict[str, list[Callable[[], object]]] = {stage: [] for stage in STAGES}

    def record(stage: str, function: Callable[..., Any], *arguments: object) -> Any:
        jobs[stage].append(partial(function, *arguments))
        answer = function(*arguments)
        if isinstance(answer, tuple) and callable(answer[-1]):
            return answer[0], partial(record, stage, answer[1])
        return answer

    with ExitStack() as patches:
        for stage in STAGES:
            recorder = partial(record, stage, getattr(backend, stage))
            patches.enter_context(patch.object(backend, stage, recorder))
        step()
    return list(jobs.values())


if __name__ == "__main__":
    tyro.cli(main)
