import shutil
import struct
import tracemalloc
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from splatwise.captures import load_capture
from splatwise.captures.colmap import ColmapCamera, write_model
from splatwise.captures.seeding import reseeded
from splatwise.core.errors import InputError
from splatwise.formats.ply import holds_only_points
from tests.captures.builders import (
    NAMES,
    PINHOLE,
    save_capture,
    save_photo,
    save_transforms,
    small_model,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def project(camera, points):
    seen = points @ camera.viewmat[:3, :3].T + camera.viewmat[:3, 3]
    return (seen @ camera.K.T)[:, :2] / seen[:, 2:]


def reds(capture):
    return {view.name: int(view.photo()[0, 0, 0]) for view in capture.views}


def test_a_plain_capture(tmp_path):
    model = small_model(["b.png", "c.png", "a.png"])
    capture = load_capture(str(save_capture(tmp_path, model)))
    assert list(reds(capture).items()) == [("a.png", 2), ("b.png", 0), ("c.png", 1)]
    assert capture.origin == (0, 0, 0)
    assert_close(capture.points, torch.from_numpy(model.points).float())
    assert_close(capture.colors, torch.from_numpy(model.colors) / 255)
    camera = capture.views[0].camera
    assert_close(camera.K, torch.tensor([[50.0, 0, 20], [0, 52, 16], [0, 0, 1]]))
    assert_close(project(camera, torch.zeros(1, 3)), torch.tensor([[20.0, 16]]))


def test_awkward_names(tmp_path):
    names = ["my photo.png", "façade.png", "left/1.png", "right\\1.png", "x.jpg", "[x].png"]
    capture = load_capture(save_capture(tmp_path, small_model(names)))
    assert reds(capture) == {name.replace("\\", "/"): k for k, name in enumerate(names)}


def test_names_that_differ_only_in_case_stay_apart(tmp_path):
    save_capture(tmp_path, small_model(["x.jpg", "x.JPG"]))
    if len(list((tmp_path / "images").iterdir())) == 1:
        pytest.skip("needs a case-sensitive file system")
    assert reds(load_capture(tmp_path)) == {"x.jpg": 0, "x.JPG": 1}
    (tmp_path / "images/x.JPG").unlink()
    with pytest.warns(UserWarning, match="x.JPG"):
        assert reds(load_capture(tmp_path)) == {"x.jpg": 0}


def test_files_respelled_since_solving_are_found(tmp_path):
    images = save_capture(tmp_path, small_model(["é.png", "b.JPG"])) / "images"
    (images / "é.png").rename(images / unicodedata.normalize("NFD", "é.png"))
    (images / "b.JPG").rename(images / "b.png")
    (images / "b.xmp").touch()
    assert reds(load_capture(tmp_path)) == {"é.png": 0, "b.JPG": 1}


def test_missing_photos(tmp_path):
    save_capture(tmp_path)
    (tmp_path / "images/b.png").unlink()
    with pytest.warns(UserWarning, match="lacks 1 of the model's 3 photos: b.png"):
        assert reds(load_capture(tmp_path)) == {"a.png": 0, "c.png": 2}
    for path in (tmp_path / "images").iterdir():
        path.unlink()
    with pytest.raises(InputError, match="lacks 3 of"):
        load_capture(tmp_path)
    (tmp_path / "images").rmdir()
    with pytest.raises(InputError, match="no photos found"):
        load_capture(tmp_path)
    with pytest.raises(InputError, match="typo does not exist"):
        load_capture(tmp_path / "typo")


def test_photos_beside_the_model(tmp_path):
    save_capture(tmp_path, sparse="images")
    flat = (tmp_path / "images").rename(tmp_path / "export")
    assert reds(load_capture(flat)) == {"a.png": 0, "b.png": 1, "c.png": 2}


def test_points_that_come_only_as_a_ply(tmp_path):
    want = load_capture(save_transforms(tmp_path))
    write_model(tmp_path / "sparse/0", small_model(points=0))
    (tmp_path / "points.ply").rename(tmp_path / "sparse/0/points3D.ply")
    got = load_capture(tmp_path)
    assert_close((got.points, got.colors), (want.points, want.colors))


def test_a_cloud_takes_the_place_of_a_surveys_points(tmp_path):
    want = load_capture(save_transforms(tmp_path, small_model(shift=(5e5, 5.4e6, 0))))
    assert holds_only_points(tmp_path / "points.ply")
    got = reseeded(replace(want, points=None, colors=None), tmp_path / "points.ply")
    assert_close((got.points, got.colors), (want.points, want.colors))


def test_cameras_of_different_sizes(tmp_path):
    model = small_model()
    model.cameras[8] = ColmapCamera("SIMPLE_PINHOLE", 16, 24, (30.0, 8.0, 12.0))
    model.images[1] = replace(model.images[1], camera_id=8)
    views = load_capture(save_capture(tmp_path, model)).views
    assert [view.photo().shape[:2] for view in views] == [(30, 42), (24, 16), (30, 42)]
    assert_close(views[1].camera.K, torch.tensor([[30.0, 0, 8], [0, 30, 12], [0, 0, 1]]))


def test_a_smaller_copy_is_used_at_its_real_size(tmp_path):
    full = load_capture(save_capture(tmp_path))
    sizes = [(10, 7), (11, 8), (10, 8)]  # a quarter is 10.5 by 7.5
    for name, size in zip(NAMES, sizes, strict=True):
        save_photo(tmp_path / "images_4" / name, size, (99, 0, 0))
    quarter = load_capture(tmp_path, downscale=4)
    assert set(reds(quarter).values()) == {99}
    for small, large, size in zip(quarter.views, full.views, sizes, strict=True):
        stretch = torch.tensor(size) / torch.tensor([42, 30])
        assert_close(
            project(small.camera, full.points), project(large.camera, full.points) * stretch
        )

    shutil.rmtree(tmp_path / "images")
    with pytest.warns(UserWarning, match="images_4"):
        assert load_capture(tmp_path).views[0].photo().shape == (7, 10, 3)


def test_photos_are_resized_on_demand(tmp_path):
    full = load_capture(save_capture(tmp_path)).views[0]
    for view in (load_capture(tmp_path, downscale=2).views[0], full.resized(21, 15)):
        assert view.photo().shape == (15, 21, 3)
        assert_close(view.camera.K, torch.tensor([[25.0, 0, 10], [0, 26, 8], [0, 0, 1]]))
    with pytest.raises(InputError, match="downscale"):
        load_capture(tmp_path, downscale=0)


def test_a_photo_rotated_since_solving_is_refused(tmp_path):
    save_photo(save_capture(tmp_path) / "images/b.png", (30, 42))
    with pytest.raises(InputError, match=r"b\.png is 30x42.*solved at 42x30"):
        load_capture(tmp_path)


def test_max_size_bounds_the_longer_side(tmp_path):
    model = small_model(camera=ColmapCamera("PINHOLE", 3200, 40, (500.0, 520.0, 1600.0, 16.0)))
    save_capture(tmp_path, model)
    for max_size, size in [(None, (1600, 20)), (800, (800, 10)), (9000, (3200, 40))]:
        view = load_capture(tmp_path, max_size=max_size).views[0]
        assert view.photo().shape[1::-1] == size
        assert_close(view.camera.K[:2, 2], torch.tensor([1600, 16]) * size[0] / 3200)
    with pytest.raises(InputError, match="max_size must be 1 or more"):
        load_capture(tmp_path, max_size=0)


@pytest.mark.parametrize(
    "prefix", ["{}/images/", "/home/me/scan/images/", "D:\\scan\\images\\", "../images/", "images/"]
)
def test_names_with_the_path_to_the_photos(tmp_path, prefix):
    save_capture(tmp_path, model := small_model(["a.png", "left/a.png"]))
    images = [replace(x, name=prefix.format(tmp_path) + x.name) for x in model.images]
    write_model(tmp_path / "sparse/0", replace(model, images=images))
    assert reds(load_capture(tmp_path)) == {"a.png": 0, "left/a.png": 1}


def test_only_pictures_are_read_outside_the_capture(tmp_path):
    outside = ["../../b.png", str(tmp_path / "c.png"), "../../notes.txt"]
    save_capture(tmp_path / "capture", small_model(["a.png", *outside]))
    with pytest.warns(UserWarning, match=r"lacks 1 .*notes\.txt; outside .* only pictures"):
        assert reds(load_capture(tmp_path / "capture")) == {"a.png": 0, "b.png": 1, "c.png": 2}


def test_loading_holds_no_pixels_and_no_features(tmp_path):
    names = [f"{index:04}.png" for index in range(300)]
    save_capture(tmp_path, small_model(names, ColmapCamera("PINHOLE", 200, 150, PINHOLE.params)))
    listing = tmp_path / "sparse/0/images.bin"
    features = struct.pack("<Q", 2000) + bytes(2000 * 24)
    listing.write_bytes(listing.read_bytes().replace(b".png\0" + bytes(8), b".png\0" + features))
    tracemalloc.start()
    try:
        assert len(load_capture(tmp_path).views) == len(names)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / len(names) < 10_000  # a photo is 90 kB, and its features 48 kB


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
@pytest.mark.parametrize("rows", [None, [], [0], [0] * 9], ids=["no file", "0", "1", "coincident"])
def test_too_few_points_are_replaced_by_a_cloud_round_the_subject(tmp_path, rows, unit):
    model = small_model(unit=unit)
    kept = rows or []
    save_capture(tmp_path, replace(model, points=model.points[kept], colors=model.colors[kept]))
    if rows is None:
        (tmp_path / "sparse/0/points3D.bin").unlink()
    with pytest.warns(UserWarning, match="too few distinct 3D points"):
        capture = load_capture(tmp_path)
    assert len(capture.points.unique(dim=0)) == len(capture.colors) > 50
    assert 1 < capture.points.norm(dim=1).median() / unit < 2
    assert_close(capture.colors[0], torch.tensor([0, 20, 30]) / 255)


def test_one_photo_and_no_points_still_start_in_view(tmp_path):
    with pytest.warns(UserWarning, match="too few"):
        capture = load_capture(save_capture(tmp_path, small_model(["a.png"], points=0)))
    pixels = project(capture.views[0].camera, capture.points)
    assert ((pixels >= 0) & (pixels <= torch.tensor([42, 30]))).all()


def test_points_that_are_not_finite_are_dropped(tmp_path):
    model = small_model()
    model.points[3, 1] = np.nan
    with pytest.warns(UserWarning, match="dropped 1 "):
        capture = load_capture(save_capture(tmp_path, model))
    assert_close(capture.colors, torch.from_numpy(np.delete(model.colors, 3, axis=0)) / 255)


@pytest.mark.parametrize("shift", [(0, 0, 0), (512_345.678, 5_400_000.123, 310.5)])
@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_any_unit_and_survey_coordinates_project_like_the_plain_scene(tmp_path, unit, shift):
    plain = load_capture(save_capture(tmp_path / "plain"))
    model = small_model(unit=unit, shift=shift)
    moved = load_capture(save_capture(tmp_path / "moved", model))
    assert any(moved.origin) == any(shift)
    positions = moved.points.double().numpy() + moved.origin
    np.testing.assert_allclose(positions, model.points, rtol=0, atol=1e-5 * unit)
    for got, want in zip(moved.views, plain.views, strict=True):
        pixels = project(got.camera, moved.points)
        assert_close(pixels, project(want.camera, plain.points), rtol=0, atol=1e-3)
