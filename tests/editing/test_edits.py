import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from splatwise import InputError, Staging
from splatwise.editing.edits import Edits, edit
from splatwise.editing.filters import strays
from tests.formats.models import SURVEY, assert_same, scene


def test_no_edits_change_nothing():
    splats, dropped = edit(scene(), Edits())
    assert_same(splats, scene())
    assert dropped == {}


@pytest.mark.parametrize("origin", [(0.0, 0.0, 0.0), SURVEY])
def test_crops_are_in_the_world(origin):
    splats, (x, y, z) = replace(scene(), origin=origin), origin
    box = (x + 0.5, y - 0.1, -math.inf, x - 0.5, y + 2, math.inf)
    got, dropped = edit(splats, Edits(box=box, sphere=(x, y, z + 0.25, 0.9)))
    in_box = (splats.means[:, 0].abs() < 0.5) & (splats.means[:, 1] > -0.1)
    kept = in_box & ((splats.means - torch.tensor([0, 0, 0.25])).norm(dim=1) < 0.9)
    assert torch.equal(got.shN, splats.shN[kept])
    assert [*dropped.values()] == [400 - in_box.sum(), in_box.sum() - kept.sum()]
    assert got.origin == origin


def test_faint_gaussians_and_high_degrees_go():
    got, dropped = edit(scene(), Edits(min_opacity=0.5, sh_degree=1))
    kept = scene().opacity_logits > 0
    assert torch.equal(got.shN, scene().shN[kept, :3])
    assert dropped == {"faint": 400 - kept.sum()}


def test_strays_go_and_a_sparse_background_stays():
    splats = scene(1000)
    splats.means[:300] = 100 * torch.nn.functional.normalize(splats.means[:300])
    splats.means[300:304] = torch.tensor([[9.0, 0, 0], [9, 0.1, 0], [0, 0, 1e4], [0, 9, 0]])
    splats.log_scales[303] = 1.5  # large enough to reach the subject
    splats.means[900:] = splats.means[899].clone()
    assert strays(splats).nonzero()[:, 0].tolist() == [300, 301, 302]
    assert not strays(scene(3)).any()


def test_strays_are_those_of_the_definition_in_any_order(monkeypatch):
    monkeypatch.setattr("splatwise.editing.filters._PLACES_AT_ONCE", 100)
    splats = scene(700)
    splats.means[:20] *= 30
    splats.means[20, 0], splats.means[21] = 1e12, 0  # most places then share a cell of the curve
    gaps, neighbours = (splats.means[:, None].double() - splats.means).norm(dim=2).sort(dim=1)
    want = gaps[:, 8] > 4 * gaps[neighbours[:, 1:9], 8].quantile(0.5, dim=1)
    assert 10 < want.sum() < 30
    rows = torch.randperm(9 * 700, generator=torch.Generator().manual_seed(0)) % 700
    assert torch.equal(strays(splats[rows]), want[rows])
    assert not len(strays(scene(0)))


def test_turns_come_before_the_scale_and_the_move():
    got, _ = edit(scene(), Edits(rotate=(90, 90, 0), scale=2, move=(1, 0, 0)))
    x, y, z = scene().means.T
    assert_close(got.means, 2 * torch.stack([y + 0.5, -z, -x], dim=1))
    assert_close(got.log_scales, scene().log_scales + math.log(2))


@pytest.mark.parametrize("up", [(0, 0, 1), (0, 1, 0), (0, -1, 0), (0.48, 0.6, -0.64)])
def test_upright_puts_up_along_minus_y(up):
    got, _ = edit(replace(scene(), staging=Staging(up=up)), Edits(upright=True))
    assert got.staging.up == pytest.approx((0, -1, 0))
    assert_close(-got.means[:, 1], scene().means @ torch.tensor(up).float())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upright": True}, "does not record which way is up"),
        ({"sh_degree": 4}, "to the model's 3, not 4"),
        ({"sh_degree": -1}, "not -1"),
        ({"scale": 0}, "scale must be"),
        ({"move": (0, math.inf, 0)}, "move must be finite"),
        ({"box": (math.nan,) * 6}, "box must be finite"),
        ({"sphere": (0, 0, 0, -1)}, "radius"),
        ({"sphere": (9, 9, 9, 1)}, "all 400 Gaussians are outside the sphere"),
        ({"min_opacity": 5}, "from 0 to 1"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        edit(scene(), Edits(**options))
