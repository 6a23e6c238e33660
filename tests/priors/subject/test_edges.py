import numpy as np
import pytest

from splatwise.priors.subject.edges import signed_distance, snapped

RADIUS = np.hypot(*(np.indices((100, 100)) - 50))


@pytest.mark.parametrize("drawn", [27, 33])
@pytest.mark.parametrize("backdrop", [(60, 150, 220), (10, 10, 10), (190, 190, 190)])
def test_an_outline_moves_onto_the_edge(drawn, backdrop):
    colors = np.where(RADIUS[..., None] < 30, (170, 130, 90), backdrop)
    picture = (colors + np.random.default_rng(0).integers(-9, 10, colors.shape)).astype(np.uint8)
    mask = snapped(picture, signed_distance(drawn > RADIUS), doubt=5)
    assert mask[RADIUS < 29].all()
    assert not mask[RADIUS > 31].any()


@pytest.mark.parametrize("mask", [RADIUS < 30, RADIUS < 100, RADIUS < 0])
def test_with_no_edge_it_stays(mask):
    found = snapped(np.full((100, 100, 3), 80, np.uint8), signed_distance(mask), doubt=5)
    assert (np.abs(RADIUS[found != mask] - 30) < 1).all()
