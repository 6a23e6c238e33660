from pathlib import Path

import numpy as np
import pytest
import torch

from splatwise.captures import View
from splatwise.captures.colmap import ColmapCamera
from splatwise.captures.lens import Lens
from splatwise.priors.subject.silhouettes import Silhouette, cells, project, within


@pytest.mark.parametrize(
    ("model", "params"),
    [("SIMPLE_RADIAL", (150, 100, 75, -0.2)), ("OPENCV_FISHEYE", (60, 60, 100, 75, 0.05, 0, 0, 0))],
)
def test_a_mark_on_the_file_is_undistorted_to_where_the_camera_sees_its_point(model, params):
    lens = Lens.of(ColmapCamera(model, 200, 150, params))
    view = View("a", Path("a"), lens.camera(torch.eye(4), 200, 150), lens)
    points = np.float32([[0.5, 0.35, 1], [0.5, 0.35, -1]])
    places, framed = project(view, points)
    assert framed.tolist() == [True, False]
    mark = np.zeros((150, 200, 1), np.uint8)
    mark[cells(places[:1], (150, 200))] = 255
    row, column = divmod(view.rectify(mark).argmax(), 200)
    expected = view.camera.project(torch.from_numpy(points))[0][0]
    np.testing.assert_allclose([column + 0.5, row + 0.5], expected, atol=1.2)


def test_a_few_masks_may_miss_a_point_and_empty_ones_have_no_say(scene):
    full, corner, empty = (np.zeros((4, 4), bool) for _ in range(3))
    full[:], corner[0, 0] = True, True

    def holds(*masks):
        return within(np.zeros((1, 3), "f4"), map(Silhouette, scene.views, masks)).item()

    assert holds(*[full] * 11, corner)
    assert not holds(*[full] * 10, corner, corner)
    assert holds(full, *[empty] * 11)
    assert not holds(empty)
