"""The scripts in examples/, run as commands with small arguments."""

import ast
import random
import re
import runpy
import sys

import pytest
import torch
from PIL import Image

import splatwise
from tests.support import ROOT
from tests.training.captures import save_tiny_capture

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Gives the numbers on a script's lines "Before" and "After"."""

    def run(script, arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
        state = random.getstate()
        with torch.random.fork_rng():
            runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        random.setstate(state)
        lines = capsys.readouterr().out.splitlines()
        return [[float(x) for x in re.findall(r"[\d.]+", line)] for line in lines]

    return run


def test_an_image_is_fitted(run, tmp_path):
    (before,), (after,) = run("fit_image.py", "--size 32 --gaussians 150 --steps 40")
    assert after > before + 4
    (before,), (after,) = run(
        "fit_image.py", "--picture fitted.png --size 24 --gaussians 60 --steps 20"
    )
    assert after > before + 4
    assert Image.open(tmp_path / "fitted.png").size == (48, 12)


def test_the_training_loop_learns_and_grows(run, tmp_path):
    (before, seeds), (after, gaussians) = run("training_loop.py", "--size 32 --steps 120")
    assert after > before + 4
    assert len(splatwise.load(tmp_path / "trained.ply")) == gaussians > seeds


def test_the_training_loop_takes_a_capture(run, tmp_path):
    save_tiny_capture(tmp_path / "capture")
    (before, _), (after, _) = run("training_loop.py", "--capture capture --steps 80")
    assert after > before + 2


def test_a_pose_is_found(run):
    before, after = run("refine_pose.py", "--size 32 --steps 60")
    assert all(then > 20 * now for then, now in zip(before, after, strict=True))


@pytest.mark.parametrize("name", ["custom_loss", "custom_densifier", "feature_training"])
def test_a_part_of_ones_own_trains_and_resumes_to_the_same_bits(run, tmp_path, name):
    script, capture = EXAMPLES / f"{name}.py", save_tiny_capture(tmp_path / "capture")
    assert len(script.read_text("utf-8").splitlines()) < 60
    broken = runpy.run_path(str(script))["make_trainer"](capture, 100)
    before, seeds = broken.evaluate()["psnr"], broken.num_gaussians
    for _ in range(40):
        broken.step()
    broken.save(tmp_path / "resumed.checkpoint")

    for output in ("whole", "resumed"):
        ((gaussians, after),) = run(
            script.name, f"--capture capture --steps 100 --output {output}.ply"
        )
        assert gaussians > seeds
        assert after > before + 2
    assert (tmp_path / "resumed.ply").read_bytes() == (tmp_path / "whole.ply").read_bytes()
    trained = splatwise.load(tmp_path / "whole.ply").attributes
    assert [x.any().item() for x in trained.values()] == [True] * (name == "feature_training")


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_only_the_public_surface_is_used(script):
    used = set()
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            used.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            used.add(ast.unparse(node))
    ours = {name.split(".")[1] for name in used if name.startswith("splatwise.")}
    assert set() < ours <= set(splatwise.__all__)
