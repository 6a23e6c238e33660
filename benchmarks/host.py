"""The host's time for a training step and for a render, which caps the speed of any GPU.

It needs no GPU: the kernels are stubbed. Times are those of the calling thread on the processor, so
waiting is left out, and so is what CUDA's driver itself takes.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
import tyro
from torch import Tensor

import splatwise
from benchmarks.scenes import LEARNED, surfaces
from benchmarks.timing import Table, print_table
from splatwise.backends import cuda, webgpu
from splatwise.backends.cuda.launch import Entry, Launcher
from splatwise.backends.webgpu import device, shaders
from splatwise.captures.demo import write_demo_capture

# So small that torch's operations, which run on the CPU here, cost little more than their call.
_GAUSSIANS, _SIZE = 200, (256, 192)
_HOST = torch.device("cpu")
_PER_PIXEL = ("blend.wgsl", "blend_backward.wgsl", "l1_ssim.wgsl")


def main(turns: int = 20, calls: int = 24) -> None:
    """Print a Markdown table of milliseconds.

    Args:
        turns: The best of so many counts.
        calls: In each turn, whose mean is taken.
    """
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        write_demo_capture(Path(folder), size=_SIZE)
        print_table(host_times(splatwise.load_capture(folder), turns, calls))


def host_times(capture: splatwise.Capture, turns: int, calls: int) -> Table:
    yield ["Back end", "Training step", "`rasterization` and backward", "With `packed=False`"]
    stubs: dict[str, Callable[[], AbstractContextManager[None]]] = {"cuda": stubbed_cuda}
    if not webgpu.obstacle():
        stubs["webgpu"] = stubbed_webgpu
    for name, stubbed in stubs.items():
        with stubbed(), splatwise.use_backend(name):
            clocks = [_steps(capture, turns * calls)]
            clocks += [_renders(packed, turns * calls) for packed in (True, False)]
        spent = [torch.tensor(x, dtype=torch.float64)[::calls].diff().min() for x in clocks]
        yield [name, *(f"{1e3 * x / calls:.2f}" for x in spent)]


def _steps(capture: splatwise.Capture, count: int) -> list[float]:
    """The clock after each step of the default recipe, in a run so long that no round comes."""
    config = splatwise.TrainConfig(steps=10**6, max_gaussians=_GAUSSIANS, checkpoint_every=0)
    trainer, clock = splatwise.Trainer(capture, config), []
    first = 2 * trainer.plan.views

    def note(report: splatwise.StepReport) -> None:
        clock.append(time.thread_time())
        if report.step == first + count + 1:
            raise StopIteration

    try:
        trainer.train(note, late=True)
    except StopIteration:
        return clock[first:]
    raise ValueError(f"{count} steps are too many")


def _renders(packed: bool, count: int) -> list[float]:
    scene = surfaces(_GAUSSIANS, (32, 24))
    leaves = [scene[name].requires_grad_() for name in LEARNED]
    d_image, clock = torch.ones(1, 24, 32, 3), []
    for _ in range(count + 1):
        image, _, _ = splatwise.rasterization(**scene, packed=packed)
        torch.autograd.grad(image, leaves, d_image)
        clock.append(time.thread_time())
    return clock


class _Stubs(Launcher):
    def load(self, source: str, name: str) -> Entry:
        return lambda blocks, arguments: None

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Counts are 1, as if each Gaussian met one tile, so that no launch is skipped."""
        room = super().empty(*shape, dtype=dtype)
        return room.fill_(1) if dtype == torch.int32 and room.numel() == _GAUSSIANS else room


@contextmanager
def stubbed_cuda() -> Iterator[None]:
    stubs = _Stubs(_HOST)
    platform = cuda.platform._replace(
        device_type="cpu",
        obstacle=lambda: None,
        devices=lambda: {_HOST: "stubs"},
        launcher=lambda _: stubs,
        refusal=lambda _: None,
        compile=lambda *_: None,
    )
    with patch.object(cuda, "platform", platform):
        yield


class _StubShader(shaders.Shader):
    """Those that go over pixels are empty. The rest say how much there is to launch."""

    def __init__(self, kernel: shaders.Kernel, buffers: tuple[str, ...]) -> None:
        super().__init__(kernel, buffers)
        if kernel.file in _PER_PIXEL:
            self.text = f"@compute @workgroup_size(1) fn {kernel.entry}() {{}}"


@contextmanager
def stubbed_webgpu() -> Iterator[None]:
    stubbed = webgpu.Device(webgpu.find_adapter())
    with (
        patch.object(device, "Shader", _StubShader),
        patch.object(webgpu, "open_device", lambda _: stubbed),
    ):
        yield


if __name__ == "__main__":
    tyro.cli(main)
