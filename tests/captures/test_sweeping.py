import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

from splatwise.captures import Camera, View
from splatwise.captures.sweeping import sweep_points
from splatwise.editing.poses import upright_axes
from tests.captures.test_lens import pixel_centres

WIDTH, HEIGHT = 64, 48
PAINT = gaussian_filter(np.random.default_rng(0).uniform(-400, 650, (3, 128, 128)), (0, 1.5, 1.5))


def views_of_a_wall(folder, unit=1.0, fisheye=False):
    """Cameras that face a point 3 units off, with a painted wall at z = 2 behind it."""
    K = torch.tensor([[60.0, 0, WIDTH / 2], [0, 60, HEIGHT / 2], [0, 0, 1]])
    for index, (x, y) in enumerate([(0, 0), (-0.6, 0), (0.6, 0), (0, -0.5), (0, 0.5)]):
        eye, viewmat = np.array([x, y, -3]), np.eye(4)
        axes = upright_axes(-eye, np.array([0, -1, 0]))
        viewmat[:3, :3], viewmat[:3, 3] = axes.T, -unit * eye @ axes
        camera = Camera(torch.from_numpy(viewmat).float(), K, WIDTH, HEIGHT, fisheye)
        rays = camera.rays(torch.from_numpy(pixel_centres(WIDTH, HEIGHT))).numpy() @ axes.T
        on_wall = eye[:2] + 5 * rays[:, :2] / rays[:, 2:]
        photo = np.stack([map_coordinates(plane, 64 + 10 * on_wall.T) for plane in PAINT], axis=1)
        path = folder / f"{index}.png"
        Image.fromarray(photo.clip(0, 255).astype(np.uint8).reshape(HEIGHT, WIDTH, 3)).save(path)
        yield View(path.name, path, camera)


@pytest.mark.parametrize(("unit", "fisheye"), [(1, False), (1e-3, False), (1e3, True)])
def test_points_land_on_what_the_photos_show(tmp_path, unit, fisheye):
    points, colors = sweep_points([*views_of_a_wall(tmp_path, unit, fisheye)])
    assert ((points[:, 2] / unit - 2).abs() < 0.75).float().mean() > 0.9  # a step of the sweep
    painted = map_coordinates(PAINT[0], 64 + 10 * points[:, :2].T.numpy() / unit)
    assert np.median(np.abs(255 * colors[:, 0].numpy() - painted)) < 15


def test_points_do_not_depend_on_the_thread_count(tmp_path, set_threads):
    views, results = [view.resized(192, 144) for view in views_of_a_wall(tmp_path)], []
    for threads in (1, 3):
        set_threads(threads)
        results.append(sweep_points(views[:3]))
    torch.testing.assert_close(*results, rtol=0, atol=0)
