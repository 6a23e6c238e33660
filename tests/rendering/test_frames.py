"""Colours, depths and normals."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splatwise import render
from splatwise.core.pictures import to_picture
from splatwise.core.splats import Staging
from splatwise.editing.poses import pinhole, upright_axes
from splatwise.rendering.frames import FrameRenderer
from tests.viewer.models import globe

LAYERS = ["color", "depth", "normals"]


def camera_at(*eye, facing=-1):
    eye = np.array(eye, float)
    return pinhole(upright_axes(facing * eye, np.array([0, 0, 1.0])), eye, 0.7, 81, 61)


@pytest.mark.parametrize(("flat", "antialiased"), [(False, False), (False, True), (True, False)])
def test_colours_are_those_of_a_render(flat, antialiased):
    splats = replace(globe(300, flat=flat), staging=Staging(antialiased=antialiased))
    splats.shN.normal_(std=0.2, generator=torch.Generator().manual_seed(0))
    camera, behind = camera_at(3, -2, 1), (0.2, 0.5, 1.0)
    want = np.array(to_picture(render(splats, camera, background=behind).color), int)
    assert np.abs(FrameRenderer(splats, 1).draw(camera, "color", behind) - want).max() <= 1


@pytest.mark.parametrize("flat", [False, True])
def test_nearer_is_lighter(flat):
    row = (
        FrameRenderer(globe(flat=flat), 1)
        .draw(camera_at(0, -4, 0), "depth")[30]
        .sum(axis=1, dtype=int)
    )
    assert row[40] > row[50] > row[56] > row[60] > row[80] == 0


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("eye", [(0, -4, 0), (2, 2, -2.8)])
def test_normals_are_coloured_as_in_a_normal_map(flat, eye):
    normals = FrameRenderer(globe(flat=flat), 1).draw(camera_at(*eye), "normals") / 127.5 - 1
    np.testing.assert_allclose(normals[30, 40], [0, 0, 1], atol=0.08)
    # The ray that passes 17 pixels from the middle meets the sphere 42 degrees round.
    np.testing.assert_allclose(normals[30, 57], [0.67, 0, 0.74], atol=0.15)
    np.testing.assert_allclose(normals[13, 40], [0, 0.67, 0.74], atol=0.15)


@pytest.mark.parametrize("layer", LAYERS)
def test_units_and_broken_gaussians_do_not_show(layer):
    want = FrameRenderer(globe(300), 1).draw(camera_at(0.3, -4, 0.2), layer).astype(int)
    tiny = globe(300, scale=1e-4)
    hidden = tiny.means[:, 1].argsort(descending=True)
    tiny.means[hidden[0]], tiny.quats[hidden[1]] = torch.nan, 0
    got = FrameRenderer(tiny, 1e-4).draw(camera_at(3e-5, -4e-4, 2e-5), layer)
    assert np.abs(got - want).max() <= 3


@pytest.mark.parametrize("layer", LAYERS)
def test_with_nothing_in_view_there_is_the_background(layer):
    picture = FrameRenderer(globe(300), 1).draw(camera_at(0, -4, 0, facing=1), layer, (1, 0, 0.2))
    assert (picture == [255, 0, 51]).all()
