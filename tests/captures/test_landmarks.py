"""Which poses a model takes for its own."""

import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from splatwise import load_capture
from splatwise.captures.colmap import read_model, write_model
from splatwise.captures.landmarks import check_poses
from splatwise.captures.staging import staging_of
from splatwise.core.errors import InputError
from splatwise.core.splats import Staging, rebased, splats_from_points
from splatwise.formats import load, save
from tests.cli.running import splatwise
from tests.training.captures import save_tiny_capture

TURN = torch.tensor([[0.0, 0, 1, 5], [0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return load_capture(save_tiny_capture(tmp_path_factory.mktemp("capture")))


@pytest.fixture(scope="module")
def model(capture):
    return replace(splats_from_points(capture.points, capture.colors), staging=staging_of(capture))


def verdict(splats, capture):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            check_poses(splats, capture, Path("model"), Path("capture"))
        except InputError:
            return "refused"
    return "warned" if seen else "taken"


def turned(capture):
    cameras = [replace(v.camera, viewmat=v.camera.viewmat @ TURN.inverse()) for v in capture.views]
    views = tuple(replace(v, camera=x) for v, x in zip(capture.views, cameras, strict=True))
    return replace(capture, views=views, points=capture.points @ TURN[:3, :3].T + TURN[:3, 3])


def in_folder(capture, name):
    views = (replace(view, path=Path(name, view.path.name)) for view in capture.views)
    return replace(capture, views=tuple(views))


def test_its_own_poses_are_taken_at_any_size_and_in_part(model, capture):
    smaller = tuple(view.resized(16, 12) for view in in_folder(capture, "images_2").views)
    assert verdict(model, replace(capture, views=smaller)) == "taken"
    for view in capture.views:
        assert verdict(model, replace(capture, views=(view,))) == "taken"
    assert verdict(rebased(model, (10, 0, 0)), capture) == "taken"


def test_other_views_of_the_scene_are_taken(model, capture):
    others = in_folder(turned(capture), "test")
    assert verdict(model, replace(others, points=capture.points)) == "taken"
    assert verdict(model, replace(others, guessed=True)) == "taken"


def test_other_poses_are_never_taken_in_silence(model, capture):
    assert verdict(model, turned(capture)) == "refused"
    assert verdict(model, replace(turned(capture), guessed=True)) == "refused"
    assert verdict(model, replace(turned(capture), points=capture.points)) == "warned"
    assert verdict(model, in_folder(turned(capture), "renamed")) == "warned"
    assert verdict(replace(model, staging=Staging()), turned(capture)) == "taken"


@pytest.mark.parametrize("suffix", ["ply", "compressed.ply", "npz", "glb", "sog"])
def test_they_are_saved_and_move_with_the_model(model, capture, tmp_path, suffix):
    save(tmp_path / f"moved.{suffix}", model.transformed(TURN))
    moved = load(tmp_path / f"moved.{suffix}")
    assert verdict(moved, turned(capture)) == "taken"
    assert verdict(moved, capture) == "warned"


@pytest.mark.parametrize("words", [["eval"], ["render", "--frames", 1, "--capture"]])
def test_commands_refuse_poses_that_were_solved_again(model, tmp_path, capsys, words):
    folder = save_tiny_capture(tmp_path / "run")
    save(folder / "splats.ply", model)
    command = [words[0], folder, *words[1:], folder, "-o", tmp_path / "out", "--overwrite"]
    assert splatwise(*command) == 0
    solved = read_model(folder)
    images = [replace(x, translation=tuple(2 * t for t in x.translation)) for x in solved.images]
    write_model(folder / "sparse/0", replace(solved, images=images, points=2 * solved.points))
    assert splatwise(*command) == 1
    assert "trained on other poses" in capsys.readouterr().err
