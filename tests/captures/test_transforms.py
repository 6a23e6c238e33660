import json
import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from splatwise.captures import load_capture
from splatwise.captures.colmap import ColmapCamera
from splatwise.core.errors import InputError
from tests.captures.builders import PINHOLE, save_capture, save_photo, save_transforms, small_model
from tests.support import shared


@pytest.fixture
def table(tmp_path):
    """What nerfstudio would write for the small model, which is in `tmp_path` with it."""
    return json.loads(save_transforms(tmp_path).read_text())


def loaded(root, table, **options):
    (root / "transforms.json").write_text(json.dumps(table))
    return load_capture(root / "transforms.json", **options)


def assert_same(got, want):
    assert [view.name for view in got.views] == [view.name for view in want.views]
    for ours, theirs in zip(got.views, want.views, strict=True):
        assert ours.camera.model == theirs.camera.model
        for name in ("viewmat", "K", "width", "height"):
            assert_close(getattr(ours.camera, name), getattr(theirs.camera, name))
        assert_close(ours.photo(), theirs.photo())
    assert_close((got.points, got.colors, got.origin), (want.points, want.colors, want.origin))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("shift", [(0, 0, 0), (512_345.678, 5_400_000.123, 310.5)])
def test_nerfstudios_file_gives_the_capture_that_colmaps_does(tmp_path, shift):
    path = save_transforms(tmp_path, small_model(shift=shift))
    assert_same(load_capture(path), load_capture(tmp_path))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"images/', '".\\\\images\\\\').encode(),
        lambda text: text.replace('"images/', '"C:\\\\Users\\\\me\\\\scan\\\\images\\\\').encode(),
        lambda text: text.replace('"images/', '"/home/me/scan/images/').encode(),
        lambda text: text.replace('.png"', '"').encode(),
        lambda text: text.replace('"w": 42', '"w": "42.0", "k1": null').encode(),
    ],
    ids=["crlf", "tabs", "utf-16", "backslashes", "windows", "absolute", "no suffix", "as text"],
)
def test_files_as_people_save_them(tmp_path, resave):
    path = save_transforms(tmp_path, small_model(["a.png", "é.png"]))
    path.write_bytes(resave(path.read_text().replace("\\u00e9", "é")))
    assert_same(load_capture(path), load_capture(tmp_path))


def test_a_frames_own_intrinsics_win(tmp_path, table):
    table["frames"][1] |= {"w": 16, "h": 24, "fl_x": 30, "cx": 8, "cy": 12}
    table["frames"][2] |= {"camera_angle_x": 2 * math.atan(21 / 70)}
    save_photo(tmp_path / "images/b.png", (16, 24))
    a, b, c = (view.camera.K[:2].flatten().tolist() for view in loaded(tmp_path, table).views)
    assert (a, b, c) == ([50, 0, 20, 0, 52, 16], [30, 0, 8, 0, 30, 12], [70, 0, 20, 0, 70, 16])


def test_a_blender_scene(tmp_path):
    pose = np.diag([2.0, 2, 2, 1])  # a scaled camera, above the origin and looking down
    pose[2, 3] = 4
    frames = [{"file_path": f"./train/r_{k}.5", "transform_matrix": pose.tolist()} for k in (0, 1)]
    for split in ("train", "test"):
        scene = {"camera_angle_x": 2 * math.atan(0.5), "frames": frames[split == "test" :]}
        (tmp_path / f"transforms_{split}.json").write_text(json.dumps(scene))
    for name in ("r_0.5.png", "r_1.5.png", "r_0.5_depth_0001.png"):
        save_photo(tmp_path / "train" / name)
    with pytest.warns(UserWarning, match="too few distinct 3D points"):
        views = load_capture(tmp_path).views
    assert [view.name for view in views] == ["r_0.5.png", "r_1.5.png"]
    pixels, seen = views[0].camera.project(torch.tensor([[0.0, 0, 0], [1, 1, 0]]))
    assert_close(pixels, torch.tensor([[21, 15], [31.5, 4.5]]))
    assert seen.all()


@pytest.mark.parametrize(
    ("fields", "model", "terms"),
    [
        ({"k1": 0.1, "k2": -0.05, "p1": 0.01, "p2": 0.02}, "OPENCV", (0.1, -0.05, 0.01, 0.02)),
        ({"distortion_params": [0.1, -0.05, 0, 0, 0.01, 0.02]}, "OPENCV", (0.1, -0.05, 0.01, 0.02)),
        ({"k3": 0.1, "k4": 0.2, "k5": 0.3}, "FULL_OPENCV", (0, 0, 0, 0, 0.1, 0.2, 0.3, 0)),
        ({"camera_model": "OPENCV_FISHEYE", "k4": 0.3}, "OPENCV_FISHEYE", (0, 0, 0, 0.3)),
        ({"camera_model": "opencv_fisheye", "k4": 0.3}, "OPENCV_FISHEYE", (0, 0, 0, 0.3)),
        ({"is_fisheye": True, "k1": 0.1, "k3": 0.2}, "OPENCV_FISHEYE", (0.1, 0, 0.2, 0)),
    ],
)
def test_lenses_are_colmaps(tmp_path, table, fields, model, terms):
    camera = ColmapCamera(model, 42, 30, PINHOLE.params + terms)
    want = load_capture(save_capture(tmp_path, small_model(camera=camera))).views[0].lens
    rays = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 20))
    got = loaded(tmp_path, table | fields).views[0].lens
    np.testing.assert_allclose(got.project(*rays), want.project(*rays), atol=1e-12)


def test_nerfstudios_k4_is_the_next_term_of_the_polynomial(tmp_path, table):
    lens = loaded(tmp_path, table | {"k4": 2.0}).views[0].lens
    u, _ = lens.project(np.array(0.5), np.array(0.0))
    assert 42 * u == pytest.approx(20 + 50 * 0.5 * (1 + 2 * 0.5**8))


def test_smaller_copies_are_used(tmp_path, table):
    for name in "abc":
        save_photo(tmp_path / f"images_2/{name}.png", (21, 15), (99, 0, 0))
    assert_same(loaded(tmp_path, table, downscale=2), load_capture(tmp_path, downscale=2))


def test_what_is_missing_gets_a_warning(tmp_path, table):
    (tmp_path / "images/b.png").unlink()
    with pytest.warns(UserWarning, match="lacks 1 of the model's 3 photos: b.png"):
        assert len(loaded(tmp_path, table).views) == 2
    del table["frames"][1]
    table["frames"][0]["mask_path"] = "masks/a.png"
    with pytest.warns(UserWarning, match="names 1 masks that do not exist"):
        loaded(tmp_path, table)


@pytest.mark.parametrize(
    "place", ["../images/{}.png", "../images/{}", "{root}/images/{}", "/x/images/{}"]
)
def test_photos_in_a_sibling_folder(tmp_path, table, place):
    (inner := tmp_path / "poses").mkdir()
    (inner / "points.ply").write_bytes((tmp_path / "points.ply").read_bytes())
    for frame, stem in zip(table["frames"], "abc", strict=True):
        frame["file_path"] = place.format(stem, root=tmp_path)
    assert_same(loaded(inner, table), load_capture(tmp_path))


def test_no_cloud_is_read_from_outside_the_folder(tmp_path, table):
    (inner := tmp_path / "inner").mkdir()
    for frame in table["frames"]:
        frame["file_path"] = "../" + frame["file_path"]
    with pytest.warns(UserWarning, match="not in its folder|too few"):
        assert loaded(inner, table | {"ply_file_path": "../points.ply"}).guessed


@pytest.mark.filterwarnings("ignore:taking the seed points")
@pytest.mark.parametrize(
    "name", ["points3d.ply", "pointcloud.ply", "Point_Cloud.PLY", "my scan.ply"]
)
def test_other_tools_names_for_the_cloud(tmp_path, table, name):
    del table["ply_file_path"]
    (tmp_path / "points.ply").rename(tmp_path / name)
    (tmp_path / "broken.ply").write_text("ply")
    assert_same(loaded(tmp_path, table), load_capture(tmp_path))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"transform_matrix": [[1, 0, 0]]}, "3 or 4 rows"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "mirrors"),
        ({"transform_matrix": np.zeros((4, 4)).tolist()}, "mirrors or shears"),
        ({"transform_matrix": (np.eye(4) + np.eye(4, k=-3)).tolist()}, "transposed"),
        ({"file_path": 3}, "file_path"),
        ({"fl_x": "50,0"}, "fl_x must be a finite number"),
        ({"fl_x": -1}, "positive"),
        ({"camera_angle_x": 60}, "radians"),
        ({"camera_model": "ORTHOPHOTO"}, "ORTHOPHOTO is not supported"),
        ({"equirectangular": True}, "equal-area cylindrical .* is not supported"),
    ],
)
def test_a_bad_frame_is_named(tmp_path, table, change, cause):
    table["frames"][1] |= change
    with pytest.raises(InputError, match=rf"transforms\.json, frame 2: .*{cause}"):
        loaded(tmp_path, table)


@pytest.mark.parametrize("text", ["", '{"frames": [{', "[" * 100_000, "[]", '{"frames": []}'])
def test_a_bad_file_is_named(tmp_path, text):
    (tmp_path / "transforms.json").write_text(text)
    with pytest.raises(InputError, match=r"transforms\.json: it (is not valid JSON|has no list)"):
        load_capture(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "points"), [("nerfstudio_lego_test", 0), ("brush_test_dataset", 100)]
)
def test_other_tools_samples(name, points):
    capture = load_capture(shared(f"data/captures/{name}"))
    (view,) = capture.views
    assert (view.name, view.photo().shape) == ("r_0.png", (50, 50, 3))
    assert_close(view.camera.project(torch.zeros(3))[0], torch.full((2,), 25.0), atol=0.01, rtol=0)
    assert not points or len(capture.points) == points


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_instant_ngps_poses_of_the_fox_agree_with_colmaps():
    root = shared("data/captures/fox_raw")
    ours, theirs = (
        Rotation.from_matrix([view.camera.viewmat[:3, :3] for view in load_capture(path).views])
        for path in (root / "transforms.json", root)
    )
    between = ours.inv() * theirs  # from one world to the other, which each photo must agree on
    assert np.degrees((between * between.mean().inv()).magnitude()).max() < 1
