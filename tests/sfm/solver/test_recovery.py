import numpy as np
import pycolmap
import pytest
from PIL import Image

from splatwise.sfm.solver import mapping, parent, recovery
from splatwise.sfm.solver.features import Detail
from splatwise.sfm.solver.pairing import Reach
from tests.sfm.room import photograph, walk

pytestmark = pytest.mark.slow

CAMERA = pycolmap.Camera(
    model="RADIAL", width=240, height=180, params=[220, 120, 90, 0, 0], camera_id=1
)


@pytest.fixture
def names(graph, monkeypatch):
    """Of 12 photos along an arc. There is no video to take more from."""
    monkeypatch.setattr(parent, "more_frames", lambda posed: {})
    for index, pose in enumerate(zip(*walk(12), strict=True)):
        Image.fromarray(photograph(CAMERA, *pose)).save(graph.images / f"{index}.png")
    return [f"{index}.png" for index in range(12)]


def assert_posed(model, names):
    found = [model.find_image_with_name(name).projection_center() for name in names]
    true = walk(12)[1][[int(name[:-4]) for name in names]]
    assert np.abs(pycolmap.estimate_sim3d(found, true) * np.array(found) - true).max() < 0.05


def test_wider_matching_finds_photos_that_the_first_pairs_miss(graph, names, monkeypatch):
    monkeypatch.setattr(recovery, "NARROW", Reach((2, 4), 0, 0))  # the odd and the even ones apart
    graph.add(dict.fromkeys(names, CAMERA))
    assert_posed(recovery.pose_all(graph, {}), names)
    assert not graph.refined


def test_finer_features_are_found_where_the_first_are_too_few(graph, names, monkeypatch):
    monkeypatch.setattr("splatwise.sfm.solver.view_graph.COARSE", Detail(1e6, 12, 0.02))
    graph.add(dict.fromkeys(names, CAMERA))
    assert_posed(recovery.pose_all(graph, {}), names)


def test_more_frames_are_asked_for_and_posed(graph, names, monkeypatch):
    Image.new("L", (240, 180)).save(graph.images / "blank.png")
    monkeypatch.setattr(parent, "more_frames", lambda posed: dict.fromkeys(names[8:], posed[0]))
    graph.add(dict.fromkeys([*names[:8], "blank.png"], CAMERA))
    model = recovery.pose_all(graph, {})
    assert_posed(model, names)
    assert model.num_reg_images() == 12


def test_partial_models_are_merged_by_the_photos_that_they_share(graph, names):
    graph.add(dict.fromkeys(names, CAMERA))
    parts = []
    for photos in (range(1, 9), range(5, 13)):
        graph.edges.clear()
        graph.compare((a, b) for a in photos for b in photos if a < b <= a + 4)
        parts.append(mapping.reconstruct(graph, pycolmap.Reconstruction(), lenient=False))
    assert [part.num_reg_images() for part in parts] == [8, 8]
    assert_posed(mapping._merged(parts), names)
