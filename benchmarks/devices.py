"""Trying each of this machine's devices: the self test, and then training a scene."""

import textwrap
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch

import splatwise
from benchmarks.processes import apart
from benchmarks.timing import Table
from splatwise.backends import cuda, repeatable, webgpu
from splatwise.backends.families import FAMILIES
from splatwise.core.progress import progress, say
from splatwise.training.step import self_test


class Device(NamedTuple):
    backend: str
    description: str
    card: int | None = None  # CUDA's

    def __str__(self) -> str:
        return f"{self.backend} ({self.description})"

    @property
    def kind(self) -> str:
        return self.backend.partition(":")[0]

    def select(self) -> torch.device:
        """Make it this process's device, and return where its tensors go."""
        if self.card is not None:
            cuda.platform.select(self.card)
        return torch.device(FAMILIES[self.kind].device_type())


class Scores(NamedTuple):
    psnr: float
    ssim: float
    gaussians: int
    seconds: float  # in steps


class Trial(NamedTuple):
    verdict: str  # the self test's
    outcome: Scores | str  # of the training, or why there is none

    @property
    def failed(self) -> bool:
        return isinstance(self.outcome, str)


def find_devices() -> list[Device]:
    """The CPU, then every card and every adapter."""
    devices = [Device("cpu", FAMILIES["cpu"].devices("")[torch.device("cpu")])]
    cards = {} if FAMILIES["cuda"].obstacle() else FAMILIES["cuda"].devices("")
    for index, card in enumerate(cards.values()):
        devices.append(Device(repeatable("cuda"), f"card {index}, {card}", index))
    for adapter in () if FAMILIES["webgpu"].obstacle() else webgpu.adapters():
        driver = adapter.handle.info["description"]
        devices.append(Device(f"webgpu:{adapter.index}", f"{adapter}, {driver}".rstrip(", ")))
    return devices


def try_device(device: Device, capture: Path, steps: int) -> Trial:
    say(f"Trying {device}")
    try:
        verdict, failed = apart(_self_test, device)
    except Exception as error:
        verdict, failed = f"FAILED: {one_line(error)}", True
    try:
        return Trial(
            one_line(verdict), "not run" if failed else apart(_train, device, capture, steps)
        )
    except Exception as error:
        return Trial(verdict, f"FAILED: {one_line(error)}")


def trial_table(trials: Mapping[Device, Trial], cpu: Trial) -> Table:
    yield [
        "Device",
        "Self test",
        "PSNR",
        "To the CPU's",
        "SSIM",
        "Gaussians",
        "Seconds",
        "Speed-up",
    ]
    for device, (verdict, got) in trials.items():
        if isinstance(got, str):
            yield [str(device), verdict, got]
            continue
        gain = speed = ""
        if not isinstance(cpu.outcome, str):
            gain = f"{got.psnr - cpu.outcome.psnr:+.2f}"
            speed = f"{cpu.outcome.seconds / got.seconds:.2f}"
        scores = f"{got.psnr:.2f}", gain, f"{got.ssim:.4f}", f"{got.gaussians:,}"
        yield [str(device), verdict, *scores, f"{got.seconds:.1f}", speed]


def one_line(message: object) -> str:
    """That fits in a table's cell."""
    return textwrap.shorten(str(message) or repr(message), 500).replace("|", "/")


def _self_test(device: Device) -> tuple[str, bool]:
    place = device.select()
    if refusal := FAMILIES[device.kind].refusal(place):
        return f"FAILED: {refusal}", True
    return self_test.check(device.backend, place)


def _train(device: Device, capture: Path, steps: int) -> Scores:
    device.select()
    config = splatwise.TrainConfig(steps=steps, eval=True, backend=device.backend)
    with warnings.catch_warnings():
        warnings.simplefilter("error", splatwise.FallbackWarning)  # or another's would be reported
        trainer = splatwise.Trainer(splatwise.load_capture(capture), config)
        with progress("Training", steps) as advance:
            splats = trainer.train(lambda _: advance(""), late=True)
        scores = trainer.score(splats)
    return Scores(scores["psnr"], scores["ssim"], len(splats), trainer.seconds)
