import struct

import numpy as np
import pytest

from splatwise.captures.colmap import read_model, write_model
from splatwise.captures.colmap.model import CAMERA_MODELS
from splatwise.core.errors import InputError
from tests.captures.builders import small_model, write_text
from tests.support import require, shared

STEMS = ["cameras", "images", "points3D"]


def assert_same(got, want):
    assert (got.cameras, got.images) == (want.cameras, want.images)
    assert np.array_equal(got.points, want.points)
    assert np.array_equal(got.colors, want.colors)


def assert_matches_pycolmap(model, oracle):
    assert {i: (c.model, c.width, c.height, c.params) for i, c in model.cameras.items()} == {
        i: (c.model.name, c.width, c.height, tuple(c.params)) for i, c in oracle.cameras.items()
    }
    assert len(model.images) == oracle.num_images()
    for image in model.images:
        theirs = oracle.find_image_with_name(image.name)
        pose = theirs.cam_from_world()
        assert image.camera_id == theirs.camera_id
        np.testing.assert_allclose(image.quat, np.roll(pose.rotation.quat, 1), atol=1e-12)
        np.testing.assert_allclose(image.translation, pose.translation, atol=1e-12)
    points = sorted([*point.xyz, *point.color] for point in oracle.points3D.values())
    assert sorted(np.hstack([model.points, model.colors]).tolist()) == points


@pytest.mark.parametrize("method", ["write_binary", "write_text"])
def test_reads_what_colmap_writes_with_rigs_and_tracks(tmp_path, method):
    pycolmap = require("pycolmap")
    pycolmap.set_random_seed(0)
    options = pycolmap.SyntheticDatasetOptions(num_cameras_per_rig=2, num_frames_per_rig=2)
    oracle = pycolmap.synthesize_dataset(options)
    getattr(oracle, method)(tmp_path)
    assert list(tmp_path.glob("rigs.*"))
    assert_matches_pycolmap(read_model(tmp_path), oracle)


def test_reads_a_real_capture_as_colmap_does():
    root = shared("data/captures/fox_raw")
    assert_matches_pycolmap(read_model(root), require("pycolmap").Reconstruction(root / "sparse/0"))


def test_colmap_reads_what_we_write(tmp_path):
    write_model(tmp_path, small_model())
    assert_matches_pycolmap(small_model(), require("pycolmap").Reconstruction(tmp_path))


def test_camera_models_have_colmaps_ids_and_sizes():
    pycolmap = require("pycolmap")
    for model_id, (name, params) in enumerate(CAMERA_MODELS.items()):
        camera = pycolmap.Camera.create_from_model_name(1, name, 10.0, 20, 10)
        assert (int(camera.model), len(camera.params)) == (model_id, len(params.split()))


@pytest.mark.parametrize("write", [write_model, write_text])
@pytest.mark.parametrize("sparse", ["sparse/0", "sparse/3", "sparse", "colmap/sparse/0", "."])
def test_layouts(tmp_path, sparse, write):
    model = small_model(["two  spaces 1.png", "façade/#1.png", "17"])
    write(tmp_path / sparse, model)
    assert_same(read_model(tmp_path), model)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n\n", "\n"),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: "\ufeff" + text.rstrip(),
    ],
    ids=["crlf", "blank lines dropped", "blank lines added", "tabs", "bom and no last newline"],
)
def test_text_as_editors_save_it(tmp_path, resave):
    write_text(tmp_path, model := small_model(["a.png", "façade.png", "写真.png"]))
    for path in tmp_path.iterdir():
        path.write_bytes(resave(path.read_text("utf-8")).encode())
    assert_same(read_model(tmp_path), model)


def test_the_fuller_model_is_used_and_named(tmp_path):
    write_model(tmp_path / "sparse/0", small_model(["a.png"]))
    write_text(tmp_path / "sparse/1", small_model())
    with pytest.warns(UserWarning, match=r"2 COLMAP models; using .*sparse.1.*\(3\)"):
        assert_same(read_model(tmp_path), small_model())


@pytest.mark.parametrize("stem", STEMS)
def test_damaged_binary_files_are_named(tmp_path, stem):
    write_model(tmp_path, small_model(points=3))
    path = tmp_path / f"{stem}.bin"
    whole = path.read_bytes()
    garbage = np.random.default_rng(0).bytes(500)
    counts = [struct.pack("<Q", count) + whole[8:] for count in (0, 2**60)]
    for damaged in [*(whole[:end] for end in range(0, len(whole), 3)), garbage, *counts]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"{stem}.bin is truncated or damaged"):
            read_model(tmp_path)


@pytest.mark.parametrize("stem", STEMS)
def test_damaged_text_files_are_named(tmp_path, stem):
    write_text(tmp_path, small_model())
    path = tmp_path / f"{stem}.txt"
    whole = path.read_bytes()
    garbage = np.random.default_rng(0).bytes(500)
    for damaged in [whole[: len(whole) * 2 // 3], garbage, whole.replace(b".", b",")]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"{stem}.txt"):
            read_model(tmp_path)


def test_lines_removed_by_hand_get_a_warning(tmp_path):
    write_text(tmp_path, small_model())
    path = tmp_path / "points3D.txt"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-2]))
    with pytest.warns(UserWarning, match="lists 20 records, but it holds 18"):
        assert len(read_model(tmp_path).points) == 18


def test_missing_parts_are_named(tmp_path):
    with pytest.raises(InputError, match="no COLMAP model"):
        read_model(tmp_path)
    write_model(tmp_path, small_model([]))
    with pytest.raises(InputError, match="no posed photos"):
        read_model(tmp_path)
    model = small_model()
    model.cameras.clear()
    write_model(tmp_path, model)
    with pytest.raises(InputError, match=r"a\.png uses camera 7"):
        read_model(tmp_path)
    (tmp_path / "cameras.bin").unlink()
    with pytest.raises(InputError, match=r"cameras\.bin: No such file"):
        read_model(tmp_path)
