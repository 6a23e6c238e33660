"""Knowing the distant shell by its shape, and all that has to."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from splatwise import Splats, load, save
from splatwise.core.background import background
from splatwise.editing.edits import Edits, edit
from splatwise.editing.filters import strays
from splatwise.editing.framing import orbit_around
from tests.cli.running import splatwise
from tests.formats.models import KINDS, SURVEY, scene


def under_a_sky(count=300, ahead=0.0):
    """`scene()`, then a shell, which `ahead` gathers on one side."""
    shell = scene(count)
    radii = 200 + 20 * shell.opacity_logits[:, None] / 3
    means = radii * normalize(shell.means + torch.tensor([0, 0, ahead]))
    return Splats.join([scene(), replace(shell, means=means, log_scales=shell.log_scales + 5.5)])


@pytest.mark.parametrize(("count", "ahead"), [(300, 0), (40, 5), (2000, 2)])
def test_the_shell_is_found_wherever_the_model_is(count, ahead):
    splats = under_a_sky(count, ahead)
    splats.means[:3] *= 20  # floaters
    splats.means[3] = torch.nan
    for edits in (Edits(), Edits(rotate=(10, 70, 0), scale=0.01, move=(3, 2, 1))):
        assert torch.equal(background(edit(splats, edits)[0]), torch.arange(len(splats)) >= 400)


def test_other_shapes_have_no_background():
    ball, beside = scene(), replace(scene(100), means=scene(100).means + 100)
    hollow = replace(ball, means=normalize(ball.means))
    endless = replace(ball, means=hollow.means * torch.logspace(-1, 3, 400)[:, None])
    point = replace(ball, means=0 * ball.means)
    for splats in (ball, hollow, endless, point, Splats.join([ball, beside]), ball[:3], ball[:0]):
        assert not background(splats).any()


@pytest.mark.parametrize("name", ["ply", "compressed", "splat", "spz", "sog", "glb"])
def test_convert_drops_it_from_any_format(tmp_path, capsys, name):
    source = KINDS[name].write(tmp_path, edit(under_a_sky(), Edits(sh_degree=0))[0])
    assert splatwise("convert", source, tmp_path / "scene.ply", "--drop-background") == 0
    assert "Dropped 300 in the background\nKept 400\n" in capsys.readouterr().out
    assert load(tmp_path / "scene.ply").means.abs().max() < 1.5


def test_it_is_neither_stray_nor_framed():
    splats = replace(under_a_sky(2000), origin=SURVEY)
    assert not strays(splats).any()
    orbit, alone = orbit_around(splats), orbit_around(scene())
    assert orbit.distance == pytest.approx(alone.distance, rel=0.1)
    assert np.abs(orbit.target).max() < 0.5


def test_info_measures_the_scene(tmp_path, capsys):
    facts = []
    for splats in (under_a_sky(), scene()):
        save(tmp_path / "model.ply", splats, overwrite=True)
        assert splatwise("info", tmp_path / "model.ply") == 0
        facts.append(capsys.readouterr().out.split("Bounds"))
    assert "Background  300 of them" in facts[0][0]
    assert facts[0][1] == facts[1][1]


def test_in_a_compressed_ply_it_coarsens_only_the_largest_gaussians(tmp_path):
    got = load(KINDS["compressed"].write(tmp_path, under_a_sky()))
    finest = scene().log_scales.amax(dim=1).argsort()[:256]
    offsets = scene().means[finest, None] - got.means
    assert offsets.abs().amax(dim=2).amin(dim=1).max() < KINDS["compressed"].means
