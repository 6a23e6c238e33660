"""What each mode of the training step costs, as a multiple of the plain step."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro

import splatwise
from benchmarks.timing import Table, print_table
from splatwise import Capture, Splats, TrainConfig, Trainer, View
from splatwise.captures.demo import write_demo_capture
from splatwise.core.pictures import to_picture, write_png
from splatwise.priors.maps import write_map

_TURN = 20  # steps that each run takes in turn, so that all meet the same noise
_FISHEYE_DIAGONAL = math.radians(180)  # so that its corners lie outside the image circle


def main(
    capture: Path | None = None,
    steps: int = 600,
    gaussians: int = 80_000,
    backend: str = "cpu",
    modes: tuple[str, ...] = (),
) -> None:
    """Train in each mode with the same steps and budget, and print a Markdown table.

    Args:
        capture: By default the demo's scene, at 640x480.
        steps: Of each run.
        gaussians: The budget of each run.
        backend: What computes.
        modes: Only these, beside the plain one.
    """
    with tempfile.TemporaryDirectory() as folder:
        if capture is None:
            write_demo_capture(capture := Path(folder), size=(640, 480))
        config = TrainConfig(steps=steps, max_gaussians=gaussians, backend=backend)
        runs = runs_of(splatwise.load_capture(capture), config, Path(folder), modes)
        print(runs["plain"].describe())
        print_table(race(runs))


def runs_of(
    capture: Capture, config: TrainConfig, folder: Path, modes: tuple[str, ...] = ()
) -> dict[str, Trainer]:
    """Depth maps and fisheye photos are drawn from a model that is trained first."""
    model = Trainer(capture, config).train()
    for view in capture.views:
        depth = splatwise.render(model, view.camera, planes=["depth"]).depth
        write_map(folder / f"depth/{view.name}.npy", np.asarray(depth))

    def fisheye(wide: bool) -> Capture:
        return replace(
            capture, views=tuple(_fisheye(model, x, folder, wide) for x in capture.views)
        )

    cases = {
        "plain": (capture, config),
        "exposure": (capture, replace(config, exposure=True)),
        "appearance": (capture, replace(config, appearance="on")),
        "robust": (capture, replace(config, robust=True)),
        "poses": (capture, replace(config, refine_poses=True)),
        "depth": (capture, replace(config, depth=folder / "depth", depth_kind="metric")),
        "fisheye": (fisheye(False), config),
        "wide-fisheye": (fisheye(True), config),
        "2dgs": (capture, replace(config, model="2dgs")),
        "batch-2": (capture, replace(config, batch_size=2)),
        "batch-4": (capture, replace(config, batch_size=4)),
    }
    return {name: Trainer(*cases[name]) for name in ("plain", *(modes or cases))}


def race(runs: dict[str, Trainer]) -> Table:
    """The last quarter of a run is at full size, with all its Gaussians and all its losses."""
    yield ["Mode", "Gaussians", "ms a step", "multiple", "in the last quarter", "multiple"]
    steps = runs["plain"].plan.steps

    def seconds_until(end: int) -> dict[str, float]:
        while todo := min(_TURN, end - runs["plain"].steps_done):
            for run in runs.values():
                for _ in range(todo):
                    run.step()
        return {name: run.seconds for name, run in runs.items()}

    early, whole = seconds_until(steps - steps // 4), seconds_until(steps)
    late = {name: whole[name] - early[name] for name in runs}
    for name, run in runs.items():
        row = [name, f"{run.num_gaussians:,}"]
        for seconds, count in (whole, steps), (late, steps // 4):
            row += [f"{1e3 * seconds[name] / count:.1f}", f"{seconds[name] / seconds['plain']:.2f}"]
        yield row


def _fisheye(model: Splats, view: View, folder: Path, wide: bool) -> View:
    """With the view's own focal length, or else with that of a full-frame fisheye."""
    camera = replace(view.camera, fisheye=True)
    if wide:
        zoom = math.hypot(camera.width, camera.height) / _FISHEYE_DIAGONAL / float(camera.K[0, 0])
        camera = replace(camera, K=camera.K * torch.tensor([zoom, zoom, 1]))
    path = folder / f"fisheye-{wide}/{view.name}.png"
    write_png(path, to_picture(splatwise.render(model, camera, planes=["color"]).color))
    return View(view.name, path, camera)


if __name__ == "__main__":
    tyro.cli(main)
