import pytest
import torch
from torch.testing import assert_close

from splatwise.core.errors import InputError
from splatwise.core.splats import rgb_to_sh, sh_to_rgb, splats_from_points

POINTS, COLORS = torch.rand(2, 40, 3, generator=torch.Generator().manual_seed(0))


def test_colours_convert_by_the_constant_harmonic():
    assert_close(rgb_to_sh(torch.tensor([0.0, 0.5, 1.0])), torch.tensor([-1.772454, 0, 1.772454]))
    assert_close(sh_to_rgb(rgb_to_sh(COLORS)), COLORS)


@pytest.mark.parametrize("degree", [0, 3, 4])
def test_scales_are_the_rms_distance_to_three_neighbours(degree):
    splats = splats_from_points(POINTS, COLORS, sh_degree=degree, opacity=0.25)
    nearest = (POINTS[:, None] - POINTS).norm(dim=2).sort().values[:, 1:4]
    assert_close(splats.log_scales.exp(), nearest.square().mean(1, True).sqrt().expand(-1, 3))
    assert_close(splats.opacity_logits.sigmoid(), torch.full((40,), 0.25))
    assert_close(sh_to_rgb(splats.sh0[:, 0]), COLORS)
    assert splats.sh_degree == degree
    assert not splats.shN.any()
    assert torch.equal(splats.means, POINTS)
    assert splats.means.data_ptr() != POINTS.data_ptr()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("rows", [[], [0], [0, 1], [0] * 6, [0] * 6 + [1, 2, 3], range(40)])
def test_scales_are_finite_and_follow_the_unit(rows, unit):
    points, colors = POINTS[list(rows)], COLORS[list(rows)]
    plain, scaled = splats_from_points(points, colors), splats_from_points(points * unit, colors)
    assert plain.log_scales.isfinite().all()
    assert_close(scaled.log_scales.exp() / unit, plain.log_scales.exp())


def test_the_seed_alone_decides_the_rotations():
    first, again, other = (splats_from_points(POINTS, COLORS, seed=s).quats for s in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colors": COLORS[:3]}, r"\[3, 3\]"),
        ({"points": POINTS / 0}, "finite"),
        ({"sh_degree": 5}, "sh_degree"),
        ({"opacity": 1.0}, "opacity"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(InputError, match=message):
        splats_from_points(**{"points": POINTS, "colors": COLORS} | change)
