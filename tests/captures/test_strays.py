"""Cameras and photos that cannot be used are left out by name, and the rest are as without them."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from splatwise import InputError, TrainConfig, Trainer, load_capture
from splatwise.captures.colmap import ColmapImage, read_model, write_model
from splatwise.evaluation.splits import hold_out
from tests.captures.builders import save_capture, save_transforms, small_model, write_text
from tests.training.captures import same_bits, save_tiny_capture

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few distinct")
NAMES = [f"{index:02}.png" for index in range(12)]


def moved(model, shifts):
    """By the cameras' own axes: x is sideways, and z backwards."""
    images = [
        replace(image, translation=tuple(np.add(image.translation, shifts.get(index, 0))))
        for index, image in enumerate(model.images)
    ]
    return replace(model, images=images)


def names_of(views):
    return [view.name for view in views]


@pytest.mark.parametrize("points", [20, 0])
@pytest.mark.parametrize(
    "shifts",
    [
        {3: (40, 0, 0)},
        {3: (0, 0, 4000)},
        {3: (0, 0, -100)},
        {3: (60, 0, 0), 5: (0, 150, 0), 6: (1e9, 0, 0)},
    ],
    ids=["aside", "far behind", "past the scene", "several"],
)
def test_strays_are_named_and_left_out(tmp_path, shifts, points):
    model = small_model(NAMES, points=points)
    with pytest.warns(UserWarning, match=rf"{len(shifts)} cameras lie far .* left out: 03\.png"):
        got = load_capture(save_capture(tmp_path, moved(model, shifts)))
    others = [image for index, image in enumerate(model.images) if index not in shifts]
    write_model(tmp_path / "sparse/0", replace(model, images=others))
    want = load_capture(tmp_path)
    assert (names_of(got.views), got.scale) == (names_of(want.views), want.scale)
    assert torch.equal(got.points, want.points)
    assert names_of(hold_out(got)[1]) == ["00.png", "08.png"]


def test_a_run_with_a_stray_camera_is_the_run_without_it(tmp_path):
    model, config = read_model(save_tiny_capture(tmp_path)), TrainConfig(steps=5)
    write_model(tmp_path / "sparse/0", replace(model, images=model.images[1:]))
    want = Trainer(load_capture(tmp_path), config).train()
    write_model(tmp_path / "sparse/0", moved(model, {0: (4000, 0, 0)}))
    with pytest.warns(UserWarning, match="left out"):
        assert same_bits(Trainer(load_capture(tmp_path), config).train(), want)


def test_overviews_are_kept_and_do_not_set_the_scale(tmp_path):
    model = small_model(NAMES, points=200)
    model.points[:] *= 4
    near = load_capture(save_capture(tmp_path, model))
    with pytest.warns(UserWarning, match="2 cameras lie far .* are used"):
        capture = load_capture(save_capture(tmp_path, moved(model, {0: (0, 0, 40), 1: (0, 0, 45)})))
    assert len(capture.views) == 12
    assert capture.scale == replace(near, views=near.views[2:]).scale


def test_a_long_walk_from_where_most_photos_were_taken_keeps_its_scale(tmp_path):
    places = np.r_[np.linspace(-1, 1, 90), np.arange(2, 60, 2)]
    images = [ColmapImage(f"{k:03}.png", 7, (1, 0, 0, 0), (-x, 0, 4)) for k, x in enumerate(places)]
    capture = load_capture(save_capture(tmp_path, replace(small_model(), images=images)))
    assert len(capture.views) == len(places)
    assert capture.scale == pytest.approx(1.1 * (places.max() - places.mean()))


@pytest.mark.parametrize("spelling", ["nan", "-nan(ind)", "-1.#IND00", "1.#QNAN", "inf"])
@pytest.mark.parametrize("stem", ["cameras", "images"])
def test_a_nan_in_colmaps_text(tmp_path, stem, spelling):
    model = small_model()
    model.cameras[8] = replace(model.cameras[7], params=(77.25, 52, 20, 16))
    model.images[1] = replace(model.images[1], camera_id=8, translation=(77.25, 0, 0))
    model = (
        moved(model, {})
        if stem == "images"
        else replace(model, images=[replace(x, translation=(0, 0, 4)) for x in model.images])
    )
    path = save_capture(tmp_path, model, write=write_text) / f"sparse/0/{stem}.txt"
    path.write_text(path.read_text().replace("77.25", spelling))
    with pytest.warns(UserWarning, match=r"leaving out 1 of the 3 photos \(b\.png\)"):
        assert names_of(load_capture(tmp_path).views) == ["a.png", "c.png"]


def test_a_nan_in_a_binary_model(tmp_path):
    with pytest.warns(UserWarning, match=r"b\.png is not a finite"):
        capture = load_capture(save_capture(tmp_path, moved(small_model(), {1: math.nan})))
    assert names_of(capture.views) == ["a.png", "c.png"]
    with pytest.raises(InputError, match="no photo's pose is a finite"):
        load_capture(
            save_capture(tmp_path, moved(small_model(), dict.fromkeys(range(3), math.nan)))
        )


@pytest.mark.parametrize(
    "change",
    [
        {"transform_matrix": [[math.nan] * 4] * 4},
        {"transform_matrix": [[None] * 4] * 4},
        {"fl_x": math.nan},
    ],
)
def test_a_nan_in_a_frame(tmp_path, change):
    table = json.loads((path := save_transforms(tmp_path)).read_text())
    table["frames"][1] |= change
    path.write_text(json.dumps(table))
    with pytest.warns(UserWarning, match=r"leaving out 1 of the 3 photos \(b\.png\)"):
        assert names_of(load_capture(path).views) == ["a.png", "c.png"]


@pytest.mark.parametrize("path", ["", "transforms.json"])
@pytest.mark.parametrize("length", [0, 20, 70])
def test_a_truncated_photo_is_left_out_and_keeps_its_turn(tmp_path, length, path):
    save_transforms(tmp_path, small_model(NAMES))
    for photo in (tmp_path / "images/00.png", tmp_path / "images/03.png"):
        photo.write_bytes(photo.read_bytes()[:length])
    with pytest.warns(UserWarning, match=r"leaving out 2 of the 12 photos \(00\.png, 03\.png\)"):
        training, held_out = hold_out(load_capture(tmp_path / path))
    assert (len(training), names_of(held_out)) == (9, ["08.png"])
