"""Time the WebGPU compositor, forward and backward, beside the plain design of `tree.wgsl`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro

import splatwise
from benchmarks.scenes import SCENES, Arguments
from benchmarks.timing import Table, Timer, best_seconds, print_table
from splatwise.backends import backend_for
from splatwise.backends.interface import RasterInputs, RasterSettings
from splatwise.backends.state import ROW, Update
from splatwise.backends.step import TrainingBackend
from splatwise.backends.webgpu import Buffer, Device, open_device
from splatwise.backends.webgpu.binning import DepthRange, SplatChunk, Window, slabs
from splatwise.backends.webgpu.compositing import pack
from splatwise.backends.webgpu.frame import SHAPE_WORDS, Frame
from splatwise.captures import Camera
from splatwise.ops.conics import factors_of
from splatwise.training.step import StepInputs, train_step


class TreeFrame(Frame):
    files = (str(Path(__file__).with_name("tree.wgsl")),) * 2


def main(
    scenes: tuple[str, ...] = tuple(SCENES), adapter: str = "", crop: int = 1, runs: int = 3
) -> None:
    """Print Markdown tables of milliseconds.

    Args:
        scenes: From `benchmarks/scenes.py`.
        adapter: Its number, or a part of its description. By default the best.
        crop: Draw only the middle of each picture, this many times less wide and high.
        runs: The least number of timed runs.
    """
    device = open_device(adapter)
    for name in scenes:
        scene = cropped(SCENES[name](), crop)
        print(f"\n## {name} at {scene['width']}x{scene['height']}, on {device.adapter}")
        timer = partial(best_seconds, least_runs=runs)
        print_table(compositors(device, scene, timer))
        print_table(training_steps(scene, (f"webgpu:{device.adapter.index}", "cpu"), timer))


def cropped(scene: Arguments, factor: int) -> Arguments:
    Ks = scene["Ks"].clone()
    Ks[..., :2, 2] /= factor
    return scene | {"Ks": Ks} | {side: scene[side] // factor for side in ("width", "height")}


def compositors(device: Device, scene: Arguments, timer: Timer) -> Table:
    """Both designs share the sorting and binning, which are timed apart."""
    yield [
        *("Compositor", "sort and bin", "forward", "backward"),
        *("speed-up", "with sort and bin", "gradients differ by"),
    ]
    window, new_chunk = Window(0, 0, scene["width"], scene["height"]), _packer(device, scene)
    chunk = new_chunk()
    depth_range = DepthRange(0, 0, len(chunk.order))
    slab, *more = slabs(device, [chunk], window, depth_range)
    if more or 3 * window.pixels > device.limits.words:
        yield ["too large for one buffer, which the baseline needs"]
        return
    d_image = device.upload(np.random.default_rng(0).random(3 * window.pixels, np.float32))

    def seconds(job: Callable[[], Buffer]) -> float:
        return timer(lambda: device.download(job()[:1]))  # which waits for the device

    def measure(kind: type[Frame]) -> tuple[float, float, torch.Tensor]:
        frame = kind(device, [chunk], window, [0.0] * 3)
        image = frame.draw()

        def forward() -> Buffer:
            frame.blend(slab, image)
            return image

        def backward() -> Buffer:
            gradients = device.zeros(depth_range.size * (SHAPE_WORDS + 3))
            frame.backward(d_image, None, False, [gradients])
            return gradients

        return seconds(forward), seconds(backward), torch.from_numpy(device.download(backward()))

    binning = seconds(lambda: next(slabs(device, [new_chunk()], window, depth_range)).spans)
    *plain, want = measure(TreeFrame)
    yield ["A tree for each splat", *(f"{1e3 * x:.1f}" for x in (binning, *plain)), "1", "1", ""]
    for label, subgroups in _variants(device):
        with device.restricted(subgroups=subgroups):
            *times, got = measure(Frame)
        gains = [(sum(plain) + shared) / (sum(times) + shared) for shared in (0, binning)]
        error = (got - want).view(depth_range.size, -1).norm(dim=0) / want.view(
            depth_range.size, -1
        ).norm(dim=0)
        milliseconds = [f"{1e3 * x:.1f}" for x in (binning, *times)]
        yield [
            label,
            *milliseconds,
            *(f"{x:.1f}" for x in gains),
            f"{error.nan_to_num().max():.0e}",
        ]


def training_steps(scene: Arguments, backends: Iterable[str], timer: Timer) -> Table:
    """A whole step of training. Its rates are zero, so that every run draws the same scene."""
    yield ["Back end", "training step"]
    geometry = scene["means"], scene["quats"], scene["scales"].log(), scene["opacities"].logit()
    splats = splatwise.Splats(*geometry, *scene["colors"].tensor_split([1], 1))
    camera = Camera(scene["viewmats"][0], scene["Ks"][0], scene["width"], scene["height"])
    photo = torch.full((camera.height, camera.width, 3), 128, dtype=torch.uint8)
    update = Update(1, torch.zeros(ROW), 1e-30)  # at zero itself, the harmonics would rest
    losses = [splatwise.PhotometricLoss()]
    for name in backends:
        with splatwise.use_backend(name):
            backend = backend_for(splats.means)
        if len(splats) > backend.most_gaussians(camera.width * camera.height, 3):
            yield [backend.name, "past the adapter's limits"]
            continue
        samples = [splatwise.Sample(camera, photo, splats.means.device)]
        inputs = StepInputs(samples, losses, update, splats.sh_degree, 1.0, absgrad=True)
        seconds = timer(partial(_finished_step, backend, splatwise.GaussianModel(splats), inputs))
        yield [backend.name, f"{1e3 * seconds:.1f}"]


def _finished_step(
    backend: TrainingBackend, model: splatwise.GaussianModel, inputs: StepInputs
) -> float:
    """A GPU's step is only queued until its loss is read."""
    return train_step(backend, model, inputs).loss


def _variants(device: Device) -> Iterator[tuple[str, bool]]:
    if device.limits.subgroups:
        yield "Shipped", True
    yield "Shipped, without subgroups", False


def _packer(device: Device, scene: Arguments) -> Callable[[], SplatChunk]:
    """What uploads the scene's splats and sorts them by depth."""
    flat: Arguments = scene | {"colors": scene["colors"][:, 0], "sh_degree": None}
    with splatwise.use_backend("cpu"):
        _, _, meta = splatwise.rasterization(**flat, packed=True)
    colors = flat["colors"][meta["gaussian_ids"]]
    inputs = RasterInputs(meta["means2d"], factors_of(meta["conics"]), meta["opacities"], colors)
    raster = RasterSettings(scene["width"], scene["height"], 16, meta["depths"], meta["radii"])
    return lambda: pack(device, inputs, raster, slice(None))


if __name__ == "__main__":
    tyro.cli(main)
