"""`splatwise eval`."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splatwise import load_capture
from splatwise.core.splats import splats_from_points
from splatwise.formats import load, save
from tests.cli.running import contents, splatwise
from tests.support import shared
from tests.training.captures import save_tiny_capture
from tests.training.test_revisions import KEPT


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = save_tiny_capture(tmp_path_factory.mktemp("capture"))
    (folder / "masks").mkdir()
    for photo in (folder / "images").iterdir():
        Image.fromarray(np.tri(24, 32, dtype=np.uint8) * 255).save(folder / "masks" / photo.name)
    return folder


@pytest.fixture(scope="module")
def model(capture, tmp_path_factory):
    seeds, path = load_capture(capture), tmp_path_factory.mktemp("model") / "seeds.ply"
    save(path, splats_from_points(seeds.points, seeds.colors, opacity=0.8))
    return path


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.mark.parametrize(
    ("training", "both"),
    [
        ([], []),
        ([], ["--mask-mode", "transparent"]),
        (["--antialiased"], ["--background", 1, 0.5, 0, "--no-auto-masks"]),
        (["--model", "2dgs"], ["--masks", "masks"]),
        ([], ["--masks", "masks", "--mask-mode", "transparent", "--max-size", 20]),
    ],
)
def test_it_gives_what_training_gave(capture, tmp_path, monkeypatch, training, both):
    monkeypatch.chdir(capture)
    run, out = tmp_path / "run", tmp_path / "out"
    assert splatwise("train", capture, "-o", run, "--steps", 3, "--eval", *training, *both) == 0
    assert splatwise("eval", run / "splats.ply", capture, "-o", out, *both) == 0
    assert metrics_in(out).keys() == {"gaussians", "psnr", "ssim", "fitted_psnr", "views"}
    assert metrics_in(out).items() <= metrics_in(run).items()
    assert contents(out / "eval") == contents(run / "eval")


@pytest.mark.parametrize(("flags", "warned"), [([], True), (["--eval"], False)])
def test_it_warns_of_photos_that_the_run_trained_on(capture, tmp_path, capsys, flags, warned):
    assert splatwise("train", capture, "-o", tmp_path, "--steps", 1, *flags) == 0
    assert splatwise("eval", tmp_path, capture, "-o", tmp_path / "scores") == 0
    assert ("was trained on 2 of the 2 photos" in capsys.readouterr().err) == warned


def test_it_warns_that_the_last_release_trained_on_a_test_split(tmp_path, capsys):
    shutil.copy(KEPT / "colmap.npz", tmp_path / "checkpoint.npz")
    assert splatwise("train", KEPT, "-o", tmp_path, "--resume") == 0
    assert splatwise("eval", tmp_path / "splats.ply", KEPT, "-o", tmp_path / "scores") == 0
    assert "was trained on 1 of the 1 photos" in capsys.readouterr().err


def test_a_model_about_another_origin_scores_the_same(capture, model, tmp_path):
    splats = load(model)
    save(tmp_path / "moved.ply", replace(splats, means=splats.means - 8, origin=(8.0, 8.0, 8.0)))
    assert splatwise("eval", model, capture, "-o", tmp_path / "a") == 0
    assert splatwise("eval", tmp_path / "moved.ply", capture, "-o", tmp_path / "b") == 0
    assert metrics_in(tmp_path / "b")["psnr"] == pytest.approx(metrics_in(tmp_path / "a")["psnr"])


def test_earlier_scores_go_only_when_asked(capture, model, tmp_path):
    command = ["eval", model, capture, "-o", tmp_path]
    assert splatwise(*command) == 0
    before = contents(tmp_path)
    assert splatwise(*command, "--antialiased") == 1
    assert contents(tmp_path) == before
    assert splatwise(*command, "--antialiased", "--overwrite") == 0
    assert contents(tmp_path).keys() == before.keys()
    assert contents(tmp_path) != before


@pytest.mark.slow
def test_it_agrees_with_an_independent_renderer(capture, model, tmp_path):
    command = [sys.executable, shared("yardstick/score.py"), capture, model]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert splatwise("eval", model, capture, "-o", tmp_path, "--no-auto-masks") == 0
    assert metrics_in(tmp_path)["psnr"] == pytest.approx(float(result.stdout.split()[-1]), abs=0.01)
