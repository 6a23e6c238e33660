import pytest
import torch

from splatwise import Camera, Sample
from splatwise.training.appearance.matting import Matting

SCENE = torch.full((30, 40, 3), 90, dtype=torch.uint8)


def behind(pixels, color=(0.0, 0.0, 0.0), serial=3, solid=True):
    camera = Camera.look_at([0, 0, -1], [0, 0, 0], width=40, height=30)
    sample = Sample(camera, pixels, torch.device("cpu"), serial=serial)
    Matting(color).around(solid=solid)[0].prepare(sample)
    return None if sample.background is None else sample.background.tolist()


def test_a_photo_that_is_all_scene_gets_a_new_colour_each_time():
    assert behind(SCENE) == behind(SCENE) != behind(SCENE, serial=4)
    assert behind(SCENE, solid=False) is None


@pytest.mark.parametrize(("level", "want"), [(0, None), (1, [1, 1, 1])])
def test_a_studios_void_keeps_the_colour_that_was_asked_for(level, want):
    studio = torch.full_like(SCENE, 4 + 247 * level)
    studio[10:, 10:30] = 90
    assert behind(studio, (level,) * 3) == want


def test_a_cut_out_gets_a_new_colour_too():
    cut_out, white = torch.cat([SCENE, SCENE[..., :1]], -1), (1.0, 1.0, 1.0)
    assert behind(cut_out, white) == behind(SCENE, white) != [1, 1, 1]
    assert behind(cut_out, white, solid=False) == [1, 1, 1]
