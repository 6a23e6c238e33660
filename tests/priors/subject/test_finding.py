from dataclasses import replace

import numpy as np
import pytest
import torch

from splatwise.core.errors import InputError
from splatwise.priors.subject import sam
from splatwise.priors.subject.finding import find_masks
from splatwise.priors.subject.hint import Hint
from tests.priors.subject.scene import (
    BEACH_BALL,
    GLOBE,
    StandIn,
    hidden,
    iou,
    objects_in,
    stand_in,
    truth,
)


def masks_of(capture, **options):
    masks = {}
    find_masks(capture.views, capture.points.numpy(), masks.__setitem__, **options)
    return [masks[view] for view in capture.views]


def globe_scores(capture):
    masks = zip(capture.views, masks_of(capture), strict=True)
    return np.array([iou(mask & ~hidden(view), truth(view)) for view, mask in masks])


def test_the_circled_subject_is_masked_also_in_photos_that_the_network_never_saw(
    scene, monkeypatch
):
    network = stand_in(monkeypatch)
    found = globe_scores(scene)
    assert found.min() > 0.8
    assert found.mean() > 0.9
    assert network.looks == 4 + 8


@pytest.mark.parametrize("pointer", [{"click": (34, 50)}, {"box": (22, 38, 46, 62)}])
def test_a_click_or_a_box_chooses_another(scene, monkeypatch, pointer):
    stand_in(monkeypatch)
    masks = masks_of(scene, hint=Hint("view_0000.png", **pointer))
    found = [iou(x, truth(view, BEACH_BALL)) for view, x in zip(scene.views, masks, strict=True)]
    assert np.median(found) > 0.8  # in some photos the globe hides it


@pytest.mark.parametrize("logit", [-5, 5])
def test_the_other_photos_overrule_one_that_the_network_gets_wrong(scene, monkeypatch, logit):
    class Erring(StandIn):
        def look(self, picture):
            segment, wrong = super().look(picture), sam.Proposal(np.full((64, 64), logit, "f4"), 1)
            return (lambda prompt: [wrong]) if self.looks == 5 else segment

    stand_in(monkeypatch, Erring())
    monkeypatch.setattr("splatwise.priors.subject.finding._MOST_THREADS", 1)
    found = globe_scores(scene)
    assert found.min() > 0.8


@pytest.mark.slow
def test_the_scenes_scale_does_not_matter(scene, monkeypatch):
    def scaled(view):
        viewmat = view.camera.viewmat.clone()
        viewmat[:3, 3] *= 1024
        return replace(view, camera=replace(view.camera, viewmat=viewmat))

    stand_in(monkeypatch)
    large = replace(scene, views=tuple(map(scaled, scene.views)), points=1024 * scene.points)
    np.testing.assert_array_equal(masks_of(large), masks_of(scene))


def test_photos_that_circle_nothing_are_refused_before_the_network_loads(scene, monkeypatch):
    def turned_round(view):
        viewmat = view.camera.viewmat * torch.tensor([[-1], [1], [-1], [1]])
        return replace(view, camera=replace(view.camera, viewmat=viewmat))

    monkeypatch.setattr(sam, "Network", None)
    for views in (tuple(map(turned_round, scene.views)), scene.views[:1]):
        with pytest.raises(InputError, match=r"do not circle.*--box"):
            masks_of(replace(scene, views=views))
    with pytest.raises(InputError, match="too few 3D points"):
        masks_of(replace(scene, points=scene.points[:5]))


def test_a_click_on_the_backdrop_is_refused(scene, monkeypatch):
    stand_in(monkeypatch)
    with pytest.raises(InputError, match="as a backdrop does"):
        masks_of(scene, hint=Hint("view_0000.png", click=(1, 1)))


def test_a_choice_that_the_other_photos_do_not_bear_out_is_refused(scene, monkeypatch):
    class Fickle(StandIn):
        def look(self, picture):
            self.looks += 1
            mask = objects_in(picture) > 0 if self.looks == 1 else objects_in(picture) == GLOBE
            return lambda prompt: [sam.Proposal(np.float32(10 * mask - 5), 1)]

    stand_in(monkeypatch, Fickle())
    with pytest.raises(InputError, match="not found in the other photos"):
        masks_of(scene, hint=Hint("view_0000.png", click=(64, 70)))


def test_a_network_that_finds_nothing_is_reported(scene, monkeypatch):
    class Blind:
        def look(self, picture):
            return lambda prompt: [sam.Proposal(np.full((8, 8), -5, "f4"), 0.1)]

    stand_in(monkeypatch, Blind())
    threads = torch.get_num_threads()
    with pytest.raises(InputError, match="no one subject"):
        masks_of(scene)
    assert torch.get_num_threads() == threads
