"""Masks under the names and in the forms that segmentation tools give them."""

import json

import numpy as np
import pytest
from PIL import Image

from splatwise import InputError, load_capture
from splatwise.captures.masks import copy_mask, find_masks, masks_for, read_kept
from splatwise.captures.photos import read_mask
from splatwise.training.appearance.matting import Matting
from tests.captures.builders import save_capture, save_photo, save_transforms, small_model, turned

NAMES = ("a.1.jpg", "left/b.JPG", "right/b.jpg", "é.jpg")
KEPT = np.tri(4, 6, dtype=np.uint8)


@pytest.fixture
def views(tmp_path):
    return load_capture(save_capture(tmp_path, small_model(NAMES))).views


def test_masks_are_found_under_their_usual_names(views, tmp_path):
    names = ["a.1.png", "left/b.JPG.png", "right/b.jpg", "e\u0301.PNG"]
    for name in [*names, "left/b.png"]:
        save_photo(tmp_path / "masks" / name, (11, 7))
    found = find_masks(tmp_path / "masks", views)
    assert [found[view] for view in views] == [tmp_path / "masks" / name for name in names]


def test_each_fault_is_named(views, tmp_path):
    folder = tmp_path / "masks"
    with pytest.raises(InputError, match="masks is not a folder"):
        find_masks(folder, views)
    save_photo(folder / "0123.png")
    with pytest.raises(InputError, match=r"no mask for 4 of the 4 photos: a\.1\.jpg"):
        find_masks(folder, views)
    views = views[:1]
    save_photo(folder / "a.1.png", (30, 42))
    with pytest.raises(InputError, match=r"a\.1\.png is 30x42, but its photo is 42x30"):
        find_masks(folder, views)
    (folder / "a.1.png").write_text("not a picture")
    with pytest.raises(InputError, match=r"a\.1\.png: cannot read"):
        find_masks(folder, views)
    save_photo(folder / "a.1.bmp")
    with pytest.raises(InputError, match="could both be"):
        find_masks(folder, views)


@pytest.mark.parametrize(
    "pixels",
    [
        KEPT * 255,
        KEPT,
        KEPT.astype(bool),
        KEPT.astype(np.uint16) * 65535,
        np.dstack([KEPT * 128, KEPT * 0, KEPT * 0]),
        np.dstack([KEPT * 255] * 3 + [KEPT * 0 + 255]),
        np.dstack([KEPT * 0 + 90] * 3 + [KEPT * 255]),
    ],
    ids=["grey", "labels", "1-bit", "16-bit", "colour", "opaque", "cut-out"],
)
def test_every_form_gives_the_same_mask(pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png"), KEPT[..., None] * 255)


def own_masks(root, path=""):
    capture = load_capture(root / path)
    masks = masks_for(capture, capture.views, None, auto=True)
    return {view.name: mask.relative_to(root).as_posix() for view, mask in masks.items()}


@pytest.mark.parametrize(
    "place",
    [
        "masks/{}.jpg.png",
        "masks/{}.jpg",
        "Masks/{}_mask.png",
        "mask/{}.png",
        "masks_2/{}.png",
        "masks/images/{}.png",
        "images/masks/{}.png",
        "images/.mask/{}.png",
        "images/{}.jpg.mask.png",
        "images/{}.mask.png",
        "images/{}_mask.jpg",
        "images/dynamic_mask_{}.png",
    ],
)
def test_masks_in_the_usual_places_are_found_and_announced(tmp_path, place):
    save_capture(tmp_path, small_model(["a.jpg", "b.jpg", "c.jpg"]))
    for stem in "ab":
        save_photo(tmp_path / place.format(stem))
    with pytest.warns(UserWarning, match="masking 2 photos|1 of the 3 photos have no mask") as said:
        assert own_masks(tmp_path) == {f"{stem}.jpg": place.format(stem) for stem in "ab"}
    assert len(said) == 2
    capture = load_capture(tmp_path)
    assert masks_for(capture, capture.views, None, auto=False) == {}


@pytest.mark.filterwarnings("ignore:masking")
@pytest.mark.parametrize("name", ["mask.png", "images/mask.png", "masks/rig.png"])
def test_one_mask_for_all(tmp_path, views, name):
    save_photo(tmp_path / name)
    assert own_masks(tmp_path) == dict.fromkeys(NAMES, name)
    assert find_masks(tmp_path / name, views) == dict.fromkeys(views, tmp_path / name)


def test_the_mask_of_a_photo_with_no_pose_is_not_taken_for_all(tmp_path):
    save_photo(save_capture(tmp_path) / "images/d.png")
    save_photo(tmp_path / "masks/d.png")
    with pytest.warns(UserWarning, match="masks is not used"):
        assert own_masks(tmp_path) == {}


@pytest.mark.filterwarnings("ignore:masking")
@pytest.mark.parametrize("path", ["", "transforms.json"], ids=["beside COLMAP's model", "alone"])
def test_masks_that_nerfstudio_names(tmp_path, path):
    table = json.loads((file := save_transforms(tmp_path)).read_text())
    for frame, name in zip(table["frames"], "121", strict=True):
        save_photo(tmp_path / f"cut/{name}.png")
        frame["mask_path"] = f"./cut/{name}.png"
    file.write_text(json.dumps(table))
    want = {"a.png": "cut/1.png", "b.png": "cut/2.png", "c.png": "cut/1.png"}
    assert own_masks(tmp_path, path) == want


@pytest.mark.parametrize(
    ("size", "level", "cause"), [((30, 42), 255, "30x42"), ((42, 30), 0, "all black")]
)
def test_found_masks_that_cannot_serve_are_passed_over(tmp_path, size, level, cause):
    save_photo(save_capture(tmp_path) / "masks/mask.png", size, (level,) * 3)
    with pytest.warns(UserWarning, match=f"own masks are not used: .*{cause}"):
        assert own_masks(tmp_path) == {}


def test_the_alpha_of_a_photo_with_no_mask_is_not_its_mask(tmp_path):
    first, second, _ = load_capture(save_capture(tmp_path)).views
    Image.new("RGBA", (42, 30), (0, 0, 0, 0)).save(second.path)
    assert (Matting((1, 1, 1), {first: first.path}).decode(second) == 255).all()


def test_instant_ngps_masks_are_white_where_they_hide(tmp_path):
    Image.fromarray(255 - KEPT * 255).save(tmp_path / "dynamic_mask_a.png")
    assert np.array_equal(read_kept(tmp_path / "dynamic_mask_a.png")[..., 0], KEPT * 255)


@pytest.mark.parametrize("upright", [False, True])
def test_a_copied_mask_is_upright(tmp_path, upright):
    Image.new("RGB", (60, 40)).save(tmp_path / "a.jpg", exif=turned(6))
    shown = np.rot90(stored := KEPT.repeat(10, 0).repeat(10, 1) * 255, -1)
    Image.fromarray(shown if upright else stored).save(tmp_path / "m.png")
    copy_mask(tmp_path / "m.png", tmp_path / "a.jpg", tmp_path / "b.jpg")
    assert np.array_equal(read_kept(tmp_path / "b.jpg.mask.png")[..., 0], shown)
