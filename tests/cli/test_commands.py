"""The commands as a user runs them, on a tiny capture."""

import json
import re
import shutil
import subprocess
import sys
from inspect import signature
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from splatwise import TrainConfig, load_capture
from splatwise.cli import demo, train
from splatwise.formats.ply import read_ply
from splatwise.training.config import LearningRates
from splatwise.training.settings import read_toml
from splatwise.training.state import TrainState
from splatwise.training.step import StepResult
from splatwise.training.trainer import Trainer
from splatwise.version import SPLATWISE_VERSION
from tests.cli.running import contents, during_step, log_of, splatwise
from tests.training.captures import save_tiny_capture

ALWAYS = {"splats.ply", "checkpoint.npz", "config.toml", "log.jsonl", "plot.png"}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return save_tiny_capture(tmp_path_factory.mktemp("capture") / "my [bold] café")


@pytest.fixture(scope="module")
def run(capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert splatwise("train", capture, "-o", folder, "--steps", 2, "--eval") == 0
    return folder


def test_help_needs_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "splatwise", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--steps" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert not imported & {"torch", "numpy", "matplotlib", "tomlkit"}


def test_train_writes_the_model_scores_and_pictures(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["gaussians"] == len(read_ply(run / "splats.ply"))
    assert metrics["psnr"] == pytest.approx(sum(view["psnr"] for view in metrics["views"]) / 2)
    assert 0 < metrics["ssim"] < 1
    pictures = list((run / "eval").iterdir())
    assert len(pictures) == 2
    with Image.open(pictures[0]) as picture:
        assert picture.size == (64, 24)
    assert [entry["event"] for entry in log_of(run)] == ["step", "step", "eval"]
    assert log_of(run)[-1]["psnr"] == metrics["psnr"]


def test_one_seed_gives_one_file_and_a_log_gets_plain_lines(capture, run, tmp_path, capsys):
    assert splatwise("train", capture, "-o", tmp_path, "--steps", 2, "--eval") == 0
    assert (tmp_path / "splats.ply").read_bytes() == (run / "splats.ply").read_bytes()
    log = capsys.readouterr().err
    assert "Training 1/2" in log
    assert "\x1b" not in log


def test_an_earlier_run_is_kept_unless_overwriting_is_asked(capture, run, tmp_path, capsys):
    folder = shutil.copytree(run, tmp_path / "run")
    (folder / "eval" / "notes.png").write_text("mine")
    before = contents(folder)
    assert splatwise("train", capture, "-o", folder, "--steps", 1) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "--overwrite" in line
    assert contents(folder) == before

    assert splatwise("train", capture, "-o", folder, "--steps", 1, "--overwrite") == 0
    assert {path.name for path in contents(folder)} == {*ALWAYS, "notes.png"}
    assert [entry["step"] for entry in log_of(folder)] == [1]


def test_an_interrupted_run_keeps_the_earlier_model(capture, run, tmp_path, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "step", interrupt)
    folder = shutil.copytree(run, tmp_path / "run")
    assert splatwise("train", capture, "-o", folder, "--overwrite") == 130
    for name in ("splats.ply", "metrics.json"):
        assert (folder / name).read_bytes() == (run / name).read_bytes()


@pytest.mark.parametrize("name", sorted(ALWAYS))
def test_any_file_of_an_earlier_run_is_kept(capture, tmp_path, name):
    (tmp_path / name).write_text("earlier")
    assert splatwise("train", capture, "-o", tmp_path, "--steps", 1) == 1
    assert list(contents(tmp_path).values()) == [b"earlier"]


def test_flags_win_over_a_file_and_the_saved_settings_repeat_the_run(capture, tmp_path):
    file, first, second = tmp_path / "mine.toml", tmp_path / "first", tmp_path / "second"
    file.write_text(
        "steps = 3\nseed = 4\nexposure = true\nantialiased = true\neval_steps = [1]\n"
        "background = [1, 1, 1]\n[lr]\nmeans = 0.01\nquats = 0.02\n"
    )
    flags = ["--seed", 0, "--no-antialiased", "--exposure", "--eval", "--lr.quats", 0.03]
    flags += ["--background", "random"]
    assert splatwise("train", capture, "-o", first, "--config", file, *flags) == 0
    assert read_toml(first / "config.toml", TrainConfig()) == TrainConfig(
        steps=3,
        exposure=True,
        eval=True,
        eval_steps=(1,),
        background="random",
        lr=LearningRates(means=0.01, quats=0.03),
    )
    assert splatwise("train", capture, "-o", second, f"--config={first / 'config.toml'}") == 0
    assert (second / "splats.ply").read_bytes() == (first / "splats.ply").read_bytes()


def test_the_log_counts_gradients_that_are_not_finite(capture, tmp_path, monkeypatch):
    results = [StepResult(0.5, 0), StepResult(float("nan"), 7), StepResult(0.25, 1)]
    monkeypatch.setattr(TrainState, "step", lambda self, step, photos: results[step])
    assert splatwise("train", capture, "-o", tmp_path, "--steps", 3) == 0
    logged = [(entry["loss"], entry["not_finite"]) for entry in log_of(tmp_path)]
    assert logged == [(0.5, 0), (None, 7), (0.25, 8)]


def test_refined_poses_and_exposures_are_written_by_photo(capture, tmp_path, capsys):
    flags = ["--steps", 2, "--refine-poses", "--exposure", "--backend", "reference"]
    assert splatwise("train", capture, "-o", tmp_path, *flags) == 0
    assert "on reference." in capsys.readouterr().err
    given = {view.name: view.camera.viewmat.inverse() for view in load_capture(capture).views}
    poses = json.loads((tmp_path / "poses.json").read_text())
    assert (
        1e-4 < max(np.abs(poses[name] - pose.numpy()).max() for name, pose in given.items()) < 0.1
    )
    assert json.loads((tmp_path / "exposures.json").read_text()).keys() == given.keys()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "[red]missing", "-o", "out"], "[red]missing"),
        (["train", "CAPTURE", "-o", "out", "--steps", 0], "steps"),
        (["train", "CAPTURE", "-o", "out", "--seed=-1"], "seed"),
        (["train", "CAPTURE", "-o", "out", "--sh-degree", 5], "sh_degree"),
        (["train", "CAPTURE", "-o", "file"], "is a file"),
        (["train", "CAPTURE", "-o", "file/out"], "cannot write"),
        (["train", "CAPTURE", "-o", "out", "--backend", "tpu"], "no back end 'tpu'"),
        (["train", "CAPTURE", "-o", "out", "--resume"], "no checkpoint"),
        (["train", "CAPTURE", "-o", "out", "--config", "missing.toml"], "missing.toml"),
        (["train", "CAPTURE", "-o", "out", "--config", "file"], "not valid TOML"),
        (["train", "CAPTURE", "-o", "out", "--masks", "."], "no mask for 10"),
        (["train", "CAPTURE", "-o", "out", "--init", "missing.ply"], "missing.ply"),
        (["train", "CAPTURE", "-o", "out", "--eval-steps", 5], "without eval"),
        (["train", "CAPTURE", "-o", "out", "--eval", "--eval-steps", 99_999], "99999"),
        (
            ["train", "CAPTURE", "-o", "out", "--lr.means", "nan"],
            "lr.means must be from 0 to 10, not nan",
        ),
        (["train", "CAPTURE", "-o", "out", "--lr.quats", 1e300], "lr.quats must be from 0 to 10"),
        (["train", "CAPTURE", "-o", "out", "--opacity-reg", 1e300], "opacity_reg"),
        (["train", "CAPTURE", "-o", "out", "--photo-cache-mb", 1e308], "photo_cache_mb"),
        (["train", "CAPTURE", "-o", "out", "--sh-degree", 0, "--lr.shN", 1], "no effect"),
        (["train", "CAPTURE", "-o", "out", "--strategy=default", "--quality=best"], "no effect"),
        (["train", "PHOTOS", "-o", "out", "--backend", "cdua"], "no back end"),  # before posing
        (["train", "PHOTOS", "-o", "out", "--masks", "missing"], "masks is missing"),
        (["poses", "PHOTOS", "-o", "out", "--frames", 2], "frames must be from 3 to 10,000"),
        (["poses", "PHOTOS", "-o", "out", "--max-size", 0], "max_size must be from 1"),
        (["fit-image", "file"], "cannot read"),
        (["fit-image", "file", "--gaussians", 0], "gaussians"),
        (["render", "missing.ply"], "missing.ply"),
        (["render", "file"], "file"),
        (["render", "file", "--frames", 0], "frames"),
        (["render", "file", "--width", 100_000], "width"),
        (["render", "file", "--fps", 24], "fps has no effect"),
        (["render", "file", "-o", "film.gif"], ".mp4 file or a folder"),
        (["render", "file", "--background", 0, 0, 255], "background"),
        (["render", "file", "--capture", "CAPTURE", "--up", "z"], "up has no effect"),
        (["eval", "file", "CAPTURE", "-o", "out", "--background", 255, 0, 0], "from 0 to 1"),
        (["eval", "missing.ply", "CAPTURE", "-o", "out"], "missing.ply"),
        (["train", "CAPTURE", "-o", "out", "--port", 0], "without view"),
        (["demo", "--steps", 0], "steps"),
    ],
)
def test_bad_input_gives_one_line(arguments, cause, capture, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("not a model")
    paths = {"CAPTURE": capture, "PHOTOS": capture / "images"}
    assert splatwise(*[paths.get(word, word) for word in arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("error", [MemoryError, torch.cuda.OutOfMemoryError])
def test_running_out_of_memory_gives_advice(capture, tmp_path, monkeypatch, capsys, error):
    during_step(monkeypatch, 2, Mock(side_effect=error))
    assert splatwise("train", capture, "-o", tmp_path) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: out of memory at step 2,")


def test_a_mask_mode_without_masks_is_refused(capture, run, tmp_path, capsys):
    assert splatwise("eval", run, capture, "-o", tmp_path, "--mask-mode", "transparent") == 1
    assert "without masks" in capsys.readouterr().err


def test_the_version_is_told(capsys):
    assert splatwise("--version") == 0
    assert capsys.readouterr().out == f"splatwise {SPLATWISE_VERSION}\n"


def test_the_manual_has_every_flag_of_train(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/training.md").read_text(encoding="utf-8")
    names = {*vars(TrainConfig()), *signature(train.command_for([])).parameters}
    rows = re.findall(r"`--(?:no-)?([a-z-]+)", "".join(re.findall(r"(?m)^\| `--.*?` \|", manual)))
    assert names - {name.replace("-", "_") for name in rows} == {"capture", "output", "settings"}


def test_a_warning_takes_one_line(capture, tmp_path, capsys):
    copy = shutil.copytree(capture, tmp_path / "capture")
    photo = min((copy / "images").iterdir())
    photo.unlink()
    assert splatwise("train", copy, "-o", tmp_path / "out", "--steps", 1) == 0
    warning, _, progress = capsys.readouterr().err.splitlines()
    assert warning.startswith("warning: ")
    assert photo.name in warning
    assert progress.startswith("Training")


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("viewer", ["view", "model.ply"]),
        ("viewer", ["train", "capture", "-o", "out", "--view"]),
        ("video", ["render", "model.ply", "-o", "film.mp4"]),
    ],
)
def test_a_missing_extra_gives_its_install_command(extra, arguments, monkeypatch, capsys):
    monkeypatch.setattr("splatwise.core.extras.find_spec", lambda _: None)
    assert splatwise(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(f"pip install 'splatwise[{extra}]'")


def test_the_demo_writes_everything_once(tmp_path, monkeypatch, capsys):
    for name, small in {"_VIEWS": 9, "_SIZE": (32, 24), "_FRAMES": 3}.items():
        monkeypatch.setattr(demo, name, small)
    assert splatwise("demo", "-o", tmp_path, "--steps", 2) == 0
    names = {path.name for path in tmp_path.iterdir()}
    scores = "metrics.json", "results.json", "per_view.json", "eval"
    assert names == {*ALWAYS, *scores, "capture", "turntable.webp"}
    with Image.open(tmp_path / "turntable.webp") as animation:
        assert (animation.n_frames, animation.size) == (3, (32, 24))
    assert splatwise("demo", "-o", tmp_path) == 1
    assert "--overwrite" in capsys.readouterr().err
