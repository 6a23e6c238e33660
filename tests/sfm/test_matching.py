import numpy as np
import pytest

from splatwise.sfm.matching import choose_pairs, match


def descriptors(vectors):
    return np.rint(512 * vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.uint8)


def test_only_clear_and_mutual_matches_are_kept():
    rng = np.random.default_rng(0)
    scene = rng.random((900, 128)) ** 3
    first, order = scene[:600].copy(), rng.permutation(np.arange(300, 900))
    second = scene[order] + 0.05 * rng.random((600, 128))
    first[0] = first[400] + 0.2 * rng.random(128)  # a worse claim to the match of 400
    second[order == 899] = second[order == 500]  # a twin, which makes that of 500 unclear
    found = match(descriptors(first), descriptors(second))
    assert sorted(found[:, 0]) == [k for k in range(300, 600) if k != 500]
    assert np.array_equal(order[found[:, 1]], found[:, 0])


@pytest.mark.parametrize("sizes", [(0, 5), (5, 0)])
def test_a_blank_photo_matches_nothing(sizes):
    assert match(*(np.ones((size, 128), np.uint8) for size in sizes)).shape == (0, 2)


def test_a_few_photos_are_all_compared_and_many_blank_ones_do_no_harm():
    assert len(choose_pairs(10, None, 2)) == 45
    assert (0, 1) in choose_pairs(30, lambda _: np.empty((0, 128), np.uint8), 2)


def test_shuffled_photos_find_those_that_they_overlap():
    rng = np.random.default_rng(0)
    ring, places = descriptors(rng.random((3000, 128)) ** 3), rng.permutation(60)
    pairs = choose_pairs(60, lambda photo: np.roll(ring, 50 * places[photo], axis=0)[:200], 4)
    at = np.argsort(places).tolist()
    assert {tuple(sorted(pair)) for pair in zip(at, at[1:] + at[:1], strict=True)} <= pairs
    assert len(pairs) < 60 * 8
