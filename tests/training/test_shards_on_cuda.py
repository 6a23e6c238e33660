"""Two ranks under torchrun, each on an emulated card with a memory of its own."""

import io
import sys
import warnings
from collections import Counter
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist

from splatwise import FallbackWarning, PhotometricLoss, TrainConfig, Trainer, load_capture
from splatwise.backends import cuda
from splatwise.captures.demo.capture import demo_depth
from splatwise.core.collectives import group_backend
from splatwise.core.ranks import process_group
from splatwise.priors.maps import write_map
from tests.cli.running import splatwise
from tests.emulator import emulating
from tests.emulator.memory import DEVICE, separate_memory
from tests.harness import assert_close, assert_identical
from tests.support import on_two_ranks
from tests.training.captures import same_bits, save_tiny_capture
from tests.training.courses import white_masks
from tests.training.test_rehearsal import Counting
from tests.training.test_shards import jittered

slow = pytest.mark.slow

RUN = {"steps": 40, "max_gaussians": 201, "sh_degree": 1, "eval": True}
MODES = {
    "budget": {},
    "default": {"strategy": "default", "exposure": True, "background": "random"},
    "mcmc": {"strategy": "mcmc", "selective_adam": True, "antialiased": True},
    "poses": {"refine_poses": True, "batch_size": 2, "steps": 12},
    "2dgs": {"model": "2dgs", "steps": 12},
    "priors": {"depth": "depth", "masks": "white", "robust": True, "steps": 12},
    "own loss": {"steps": 12},
    "fisheye": {"steps": 12},
}
# What is wrong with the machine or with the second rank, and the command's flags.
COMMANDS = {
    "sound": ({}, []),
    "one card": ({"devices": lambda: {DEVICE: "emulated"}}, []),
    "one card, named": ({"devices": lambda: {DEVICE: "emulated"}}, ["--backend", "cuda"]),
    "old card": ({"refusal": lambda _: "too old" if dist.get_rank() else None}, []),
    "no link": ({}, []),
    "at odds": ({}, []),
}


def trainer(folder, mode, backend, resume=None):
    settings = RUN | MODES[mode] | {"backend": backend}
    settings |= {name: folder / settings[name] for name in settings.keys() & {"depth", "masks"}}
    losses = [PhotometricLoss(), Counting()] if mode == "own loss" else None
    capture = jittered(load_capture(folder))
    if mode == "fisheye":
        views = [replace(x, camera=replace(x.camera, fisheye=True)) for x in capture.views]
        capture = replace(capture, views=tuple(views))
    return Trainer(capture, TrainConfig(**settings), resume=resume, losses=losses)


@contextmanager
def linked(host=True, cards=True):
    """Stands in for NCCL beside Gloo, either of which may be missing. Counts floats by device."""

    def exchange(received, sent, *counts, real=dist.all_to_all_single):
        assert received.device == sent.device
        if not (host if sent.is_cpu else cards):
            raise RuntimeError(f"no way to exchange {sent.device} tensors")
        floats[sent.device.type] += sent.numel() * sent.is_floating_point()
        real(*(getattr(x, "held", x) for x in (received, sent)), *counts)

    floats, backends = Counter(), "cpu:gloo,cuda:nccl" if host else "cuda:nccl"
    with (
        patch.multiple(dist, all_to_all_single=exchange, get_backend_config=lambda: backends),
        patch.object(torch.Tensor, "cuda", lambda tensor: tensor.to(DEVICE)),
    ):
        yield floats


def run_mode(folder, mode):
    seen, checkpoint = {}, folder / f"{mode}.npz"
    for backend in ("cpu", "cuda"):
        run = trainer(folder, mode, backend)
        with linked() as floats:
            run.step()
        arrays = dict(run._train_state.arrays())
        first = {x: arrays[x].clone() for x in ("moments", "statistics")}
        before = run.evaluate()["psnr"]
        for _ in range(4):
            run.step()
        run.save(checkpoint)
        model = run.train()
        seen[backend] = {"first": first, "gain": run.evaluate()["psnr"] - before, "floats": floats}
    resumed = trainer(folder, mode, "cuda", checkpoint).train()
    return seen | {"means": {"means": model.means}, "resumes": same_bits(resumed, model)}


def run_command(folder, case):
    fault, flags = COMMANDS[case]
    flags = ["--backend", ["cuda", "cpu"][dist.get_rank()]] if case == "at odds" else flags
    with (
        patch.object(cuda, "platform", cuda.platform._replace(**fault)),
        linked(cards=case != "no link"),
        redirect_stderr(said := io.StringIO()),
    ):
        try:
            status = splatwise("train", folder, "-o", folder / case, "--steps", 3, *flags)
        except SystemExit as stop:
            status = stop.code
    return status, [x for x in said.getvalue().splitlines() if not x.startswith("Training")]


def unequal_plan(folder):
    """The second rank's card is the smaller."""
    with (
        patch("splatwise.training.trainer.room_on", lambda *_: [90, 70][dist.get_rank()]),
        linked(),
    ):
        return Trainer(load_capture(folder), TrainConfig(backend="cuda")).plan


def one_rank(folder):
    with process_group() as ranks, separate_memory(), emulating(device=DEVICE, cards=2) as emulator:
        with warnings.catch_warnings(action="error", category=FallbackWarning), linked():
            seen = {mode: run_mode(folder, mode) for mode in MODES}
        with linked(host=False):
            seen["only nccl"] = {"means": trainer(folder, "budget", "cuda").train().means}
        seen["plan"] = unequal_plan(folder)
        seen |= {case: run_command(folder, case) for case in COMMANDS}
    torch.save(seen | {"card": emulator.selected}, folder / f"{ranks.own}.pt")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = save_tiny_capture(tmp_path_factory.mktemp("ranks"))
    white_masks(load_capture(folder))
    for index in range(10):
        write_map(folder / f"depth/view_{index:04}.npy", 1 / demo_depth(index, 10, (32, 24)))
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    on_two_ranks(__name__, folder, timeout=900)
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(2)]


@slow
@pytest.mark.parametrize("mode", MODES)
def test_two_cards_train_as_two_cpu_ranks_do_and_resume_exactly(ranks, mode):
    first, second = (seen[mode] for seen in ranks)
    got, want = first["cuda"], first["cpu"]
    assert_close(got["first"], want["first"], 1e-3)
    assert got["gain"] == pytest.approx(want["gain"], rel=0.05)
    assert_identical(second["means"], first["means"])
    assert first["resumes"]
    assert second["resumes"]


@slow
def test_each_rank_takes_its_card_and_splats_go_from_card_to_card(ranks):
    assert [seen["card"] for seen in ranks] == [0, 1]
    floats = ranks[0]["budget"]["cuda"]["floats"]
    assert floats["cpu"] == 0 < floats[DEVICE.type]


@slow
def test_all_ranks_plan_for_the_smallest_card(ranks):
    first, second = (seen["plan"] for seen in ranks)
    assert first == second
    assert first.max_gaussians == 2 * 70


@slow
def test_a_group_with_only_nccl_serves_too(ranks):
    assert_identical(ranks[0]["only nccl"], ranks[0]["budget"]["means"])


@slow
def test_one_process_resumes_what_two_cards_saved(ranks, folder):
    with pytest.warns(UserWarning, match="written by 2 ranks"):
        run = trainer(folder, "budget", "cpu", folder / "budget.npz")
    before = run.evaluate()["psnr"]
    assert run.score(run.train())["psnr"] > before


@slow
def test_the_command_chooses_the_cards(ranks, folder):
    (status, (line,)), other = (seen["sound"] for seen in ranks)
    assert "on cuda:ordered (emulated) in 2 ranks" in line
    assert (status, other) == (0, (0, []))
    assert (folder / "sound/splats.ply").stat().st_size


@slow
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("one card", "each rank needs a card, and this machine has 1 for 2"),
        ("old card", "on rank 1, too old"),
        ("no link", "the cards cannot exchange data: no way"),
    ],
)
def test_all_ranks_go_to_the_cpu_with_one_warning(ranks, case, cause):
    (status, (warning, line)), other = (seen[case] for seen in ranks)
    assert warning.startswith(f"warning: passing over CUDA: {cause}")
    assert "on cpu:" in line
    assert (status, other) == (0, (0, []))


@slow
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("one card, named", "this machine has 1 for 2"),
        ("at odds", "different back ends: cuda, cpu"),
    ],
)
def test_all_ranks_stop_with_one_error(ranks, case, cause):
    (status, (line,)), other = (seen[case] for seen in ranks)
    assert line.startswith("error: ")
    assert line.endswith(cause)
    assert (status, other) == (1, (1, []))


@pytest.mark.parametrize(
    ("cards", "nccl", "backends"),
    [
        (True, True, {"cpu": "gloo", "cuda": "nccl"}),
        (True, False, {"cpu": "gloo", "cuda": "gloo"}),
        (False, True, {"cpu": "gloo", "cuda": "gloo"}),
    ],
)
def test_the_group_takes_host_and_cuda_tensors(monkeypatch, cards, nccl, backends):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cards)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: nccl)
    assert dist.BackendConfig(group_backend()).get_device_backend_map() == backends


if __name__ == "__main__":
    one_rank(Path(sys.argv[1]))
