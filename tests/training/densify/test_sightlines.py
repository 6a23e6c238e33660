import math

import pytest
import torch

from splatwise import Camera, Splats
from splatwise.training.densify.sightlines import Sightlines
from splatwise.training.densify.split import densify
from splatwise.training.model import GaussianModel
from splatwise.training.viewpoints import Viewpoints

DRONE = [Camera.look_at([x, 0, 0], [x, 0, 40], width=64, height=48) for x in (-5.0, 0.0, 5.0)]
GROUND = torch.tensor([[x, 0, 40 + x / 10] for x in range(-20, 20)])
SURVEY = Sightlines(Viewpoints(DRONE), GROUND)


def model_of(means, scales):
    count = len(means)
    return GaussianModel(
        Splats(
            means=torch.tensor(means).float(),
            quats=torch.eye(4)[:1].repeat(count, 1),
            log_scales=torch.tensor(scales).float().log(),
            opacity_logits=torch.zeros(count),
            sh0=torch.zeros(count, 1, 3),
            shN=torch.zeros(count, 0, 3),
        )
    )


@pytest.mark.parametrize(("sightlines", "axis"), [(SURVEY, 1), (None, 2)])
def test_a_needle_that_points_at_the_camera_is_split_across(sightlines, axis):
    model = model_of([[0, 0, 40]], [[0.1, 0.2, 3]])
    densify(model, torch.ones(1), torch.tensor([False]), 2, sightlines)
    assert (model["means"][0] != model["means"][1]).nonzero().tolist() == [[axis]]


def test_giants_in_a_survey_shrink_unless_they_lie_at_the_edge():
    model = model_of([[0, 0, 40], [0, 0, 40], [90, 0, 40]], [[9, 1, 30], [1, 1, 1], [9, 1, 20]])
    SURVEY.limit_sizes(model, None)
    want = torch.tensor([[2.0, 1, 2], [1, 1, 1], [9, 1, 20]])
    torch.testing.assert_close(model["scales"].exp(), want)


def test_down_a_street_what_reaches_a_camera_or_lies_outside_the_photos_shrinks():
    street = torch.tensor([[3.0, 0, z] for z in range(5, 60)])
    model = model_of([[0, 0, 40], [0, 0, 50], [0, 50, 0]], [[9, 1, 3], [90, 100, 6], [9, 1, 3]])
    Sightlines(Viewpoints(DRONE), street).limit_sizes(model, None)
    want = torch.tensor([[9.0, 1, 3], [20, 20, 6], [2.5, 1, 2.5]])
    torch.testing.assert_close(model["scales"].exp(), want)


def test_photos_round_a_subject_are_no_survey():
    eyes = [[40 * math.sin(turn), 0, 40 - 40 * math.cos(turn)] for turn in (-0.3, 0, 0.3)]
    around = [Camera.look_at(eye, [0, 0, 40], width=64, height=48) for eye in eyes]
    assert SURVEY.is_survey
    assert not Viewpoints(around).survey(GROUND)
