import numpy as np

from splatwise.sfm.solver import retrieval
from splatwise.sfm.solver.lenses import camera_of
from splatwise.sfm.solver.pairing import Neighbours, Reach
from tests.captures.builders import save_photo
from tests.sfm.solver.test_matching import descriptors


def test_shuffled_photos_find_those_that_they_overlap():
    rng = np.random.default_rng(0)
    ring, places = descriptors(rng.random((3000, 128)) ** 3), rng.permutation(60)
    photos = [np.roll(ring, 50 * place, axis=0)[:200] for place in places]
    words = retrieval.vocabulary(photos, 60)
    alike = retrieval.similarities(np.stack([retrieval.vlad(photo, words) for photo in photos]))
    pairs = Neighbours(range(60), alike, {}).pairs(range(60), Reach((1,), 4, 0))
    at = np.argsort(places).tolist()
    assert {tuple(sorted(pair)) for pair in zip(at, at[1:] + at[:1], strict=True)} <= pairs
    assert len(pairs) < 60 * 5


def test_gps_pairs_the_way_out_with_the_way_back():
    positions = {photo: (min(photo, 29.2 - photo), 0, 0) for photo in range(30)}
    neighbours = Neighbours(range(30), np.zeros((30, 30)), positions)
    assert neighbours.of(5, Reach((), 0, 1)) == {24}


def test_blank_photos_are_paired_in_the_order_of_their_numbers(graph):
    names = ["a (100).png", "a (29).png", "a (3).png", "a (4).png"]
    for name in names:
        save_photo(graph.images / name)
    graph.add(dict.fromkeys(names, camera_of(graph.images / names[0], "perspective", 1)))
    pairs = graph.neighbours({}).pairs(graph.names, Reach((1,), 0, 0))
    named = {tuple(graph.names[photo][3:-5] for photo in pair) for pair in pairs}
    assert named == {("3", "4"), ("4", "29"), ("29", "100")}
    assert not graph.compare(pairs)
