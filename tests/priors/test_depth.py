from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial import KDTree

import splatwise
from splatwise.captures.demo.capture import demo_depth, write_demo_capture
from splatwise.captures.photos import read_photo
from splatwise.core.errors import InputError
from splatwise.priors.depth import Priors
from splatwise.priors.maps import write_map
from splatwise.priors.seeding import fill_holes

VIEWS, SIZE = 4, (96, 72)
TRUE = [demo_depth(index, VIEWS, SIZE) for index in range(VIEWS)]


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    write_demo_capture(folder := tmp_path_factory.mktemp("capture"), VIEWS, SIZE)
    return splatwise.load_capture(folder)


def priors_from(maps, capture, folder, kind="auto"):
    for view, values in zip(capture.views, maps, strict=False):
        write_map(folder / f"{view.name}.npy", values)
    return Priors(folder, capture.views, capture.points, kind)


def worst_error(priors, capture):
    return max(
        np.abs(priors.inverse_depth(view, SIZE) * true - 1)[np.isfinite(true)].mean()
        for view, true in zip(capture.views, TRUE, strict=True)
    )


def test_relative_maps_are_fitted_past_hidden_and_stray_points(capture, tmp_path):
    points = capture.points.clone()
    points[::20] += torch.randn(len(points[::20]), 3, generator=torch.Generator().manual_seed(0))
    maps = [(3 + index) / true - index for index, true in enumerate(TRUE)]
    with np.errstate(invalid="ignore"):
        priors = priors_from(maps, replace(capture, points=points), tmp_path)
        assert priors.kind == "relative"
        assert worst_error(priors, capture) < 0.005


def test_a_depth_cameras_pictures_take_the_captures_scale(capture, tmp_path):
    for view, true in zip(capture.views, TRUE, strict=True):
        measured = np.nan_to_num(2500 * true, posinf=0).astype(np.uint16)
        Image.fromarray(measured.repeat(2, 0).repeat(2, 1)).save(tmp_path / view.name)
    priors = Priors(tmp_path, capture.views, capture.points, "auto")
    assert priors.kind == "metric"
    assert worst_error(priors, capture) < 0.005
    assert (np.isnan(priors.inverse_depth(capture.views[0], SIZE)) == np.isinf(TRUE[0])).all()


def test_without_points_metric_maps_have_to_be_declared(capture, tmp_path):
    bare = replace(capture, points=capture.points[:4])
    with pytest.raises(InputError, match="neither as depths nor as inverse depths"):
        priors_from(TRUE, bare, tmp_path)
    with pytest.warns(UserWarning, match="no scale"):
        priors = priors_from(TRUE, bare, tmp_path, "metric")
    with np.errstate(invalid="ignore"):
        assert worst_error(priors, capture) < 1e-6


def test_a_missing_or_senseless_map_is_left_out_aloud(capture, tmp_path):
    maps = [1 / TRUE[0], 1 / TRUE[1], np.random.default_rng(0).random(SIZE[::-1], np.float32)]
    with pytest.warns(UserWarning, match="2 of 4 photos train without depth.*view_0002"):
        assert list(priors_from(maps, capture, tmp_path).fits) == list(capture.views[:2])


def test_metric_maps_that_the_points_contradict_are_left_out_aloud(capture, tmp_path):
    noise = 10 * np.random.default_rng(0).random(SIZE[::-1], np.float32)
    with pytest.warns(UserWarning, match="2 of 4 photos train without depth"):
        priors = priors_from([*TRUE[:2], 3 * TRUE[2], noise], capture, tmp_path, "metric")
    assert list(priors.fits) == list(capture.views[:2])


def test_maps_are_not_fitted_to_guessed_points(tmp_path):
    write_demo_capture(tmp_path, VIEWS, SIZE)
    (tmp_path / "sparse/0/points3D.bin").write_bytes(bytes(8))
    with pytest.warns(UserWarning, match="too few distinct 3D points"):
        capture = splatwise.load_capture(tmp_path)
    for view, true in zip(capture.views, TRUE, strict=True):
        write_map(tmp_path / "maps" / f"{view.name}.npy", true)
    config = splatwise.TrainConfig(steps=1, depth=tmp_path / "maps")
    with pytest.raises(InputError, match="no points to fit the maps"):
        splatwise.Trainer(capture, config)
    with pytest.warns(UserWarning, match="no scale"):
        assert np.isfinite(splatwise.Trainer(capture, replace(config, depth_kind="metric")).step())


def test_wrong_maps_are_refused(capture, tmp_path):
    with pytest.raises(InputError, match="no depth map for 4 of the 4 photos"):
        priors_from([], capture, tmp_path)
    with pytest.raises(InputError, match="72x96, but its photo is 96x72"):
        priors_from([true.T for true in TRUE], capture, tmp_path)
    with pytest.raises(InputError, match="as inverse depth"):
        priors_from(TRUE, capture, tmp_path, "relative")


def test_a_hole_is_seeded_on_the_surface(capture, tmp_path):
    kept = capture.points[:, 0] < 0
    half = replace(capture, points=capture.points[kept], colors=capture.colors[kept])
    priors = priors_from([1 / true for true in TRUE], half, tmp_path)
    filled = fill_holes(half, priors, lambda view: read_photo(view.path))
    new = filled.points[len(half.points) :]
    assert KDTree(half.points).query(new)[0].min() > 0.03  # two pixels at the nearest surface
    assert np.quantile(KDTree(capture.points).query(new)[0], 0.9) < 0.06
    assert np.quantile(KDTree(filled.points).query(capture.points[~kept])[0], 0.9) < 0.06

    def all_masked(view):
        return np.dstack([read_photo(view.path), np.zeros(SIZE[::-1], np.uint8)])

    assert len(fill_holes(half, priors, all_masked).points) == len(half.points)
