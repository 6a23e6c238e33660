import numpy as np
import pytest
import torch

from splatwise.captures import load_capture
from splatwise.captures.demo import write_demo_capture
from splatwise.captures.demo.scene import PROPS, TABLE
from splatwise.core.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo_capture(folder, views=4, size=(96, 72))
    return load_capture(folder)


def test_photos_show_a_lit_scene_on_black(capture):
    assert len(capture.views) == 4
    for view in capture.views:
        photo = view.photo()
        assert photo.shape == (72, 96, 3)
        assert not photo[0].any()
        assert 0.3 < (photo.amax(dim=2) > 40).float().mean() < 0.7


def test_seed_points_lie_on_surfaces_with_y_down(capture):
    x, y, z = capture.points.numpy().T
    points = np.stack([x, z, -y])
    gaps = [np.abs(shape.distance(points - shape.centre)) for shape in (TABLE, *PROPS)]
    assert len(x) > 2000
    assert np.min(gaps, axis=0).max() < 1e-4


def test_poses_put_each_seed_point_on_the_pixel_it_came_from(capture):
    found = torch.zeros(len(capture.points), dtype=torch.bool)
    for view in capture.views:
        camera = view.camera
        seen = capture.points @ camera.viewmat[:3, :3].T + camera.viewmat[:3, 3]
        pixels = (seen @ camera.K.T)[:, :2] / seen[:, 2:]
        centred = ((pixels % 1 - 0.5).abs() < 1e-2).all(dim=1)
        colors = view.photo()[pixels[:, 1].long().clamp(0, 71), pixels[:, 0].long().clamp(0, 95)]
        found |= centred & (colors / 255 == capture.colors).all(dim=1)
    assert found.all()


def test_the_files_do_not_depend_on_the_thread_count(tmp_path, monkeypatch):
    def files(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        write_demo_capture(tmp_path / str(threads), views=3, size=(32, 24))
        return [path.read_bytes() for path in sorted((tmp_path / str(threads)).rglob("*.*"))]

    one = files(1)
    assert len(one) == 6
    assert one == files(3)


@pytest.mark.parametrize("size", [(1, 1), (5, 17)])
def test_tiny_sizes(tmp_path, size):
    write_demo_capture(tmp_path, views=8, size=size)
    assert load_capture(tmp_path).views[0].photo().shape == (size[1], size[0], 3)


def test_no_views_is_refused(tmp_path):
    with pytest.raises(InputError, match="views"):
        write_demo_capture(tmp_path, views=0)
