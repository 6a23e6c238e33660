import importlib

import numpy as np
import pycolmap
import pytest

from splatwise.backends import cpu
from splatwise.sfm.solver.features import LENGTH
from splatwise.sfm.solver.matching import match, verify

KERNELS = importlib.import_module(cpu.module_name())


def descriptors(vectors):
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.rint(LENGTH * unit).astype(np.uint8)


def test_only_clear_and_mutual_matches_are_kept():
    rng = np.random.default_rng(0)
    scene = rng.random((900, 128)) ** 3
    first, order = scene[:600].copy(), rng.permutation(np.arange(300, 900))
    second = scene[order] + 0.05 * rng.random((600, 128))
    first[0] = first[400] + 0.2 * rng.random(128)  # a worse claim to the match of 400
    second[order == 899] = second[order == 500]  # a twin, which makes that of 500 unclear
    found = match(KERNELS, descriptors(first), descriptors(second))
    assert sorted(found[:, 0]) == [k for k in range(300, 600) if k != 500]
    assert np.array_equal(order[found[:, 1]], found[:, 0])


@pytest.mark.parametrize("sizes", [(0, 5), (5, 0)])
def test_a_blank_photo_matches_nothing(sizes):
    assert match(KERNELS, *(np.ones((size, 128), np.uint8) for size in sizes)).shape == (0, 2)


def test_what_stays_put_in_the_frame_is_not_taken_for_the_scene():
    rng = np.random.default_rng(0)
    camera = pycolmap.Camera(model="RADIAL", width=640, height=480, params=[500, 320, 240, 0, 0])
    points, backdrop = rng.uniform(-1, 1, (60, 3)), rng.uniform(0, 480, (200, 2))
    turned = points @ pycolmap.Rotation3d(np.array([0, 0.3, 0])).matrix()
    places = [
        np.vstack([camera.img_from_cam(np.add(x, [0, 0, 4])), backdrop]) for x in (points, turned)
    ]
    matches = np.arange(260, dtype=np.uint32).repeat(2).reshape(-1, 2)
    kept = verify((camera, camera), places, matches).inlier_matches
    assert len(kept) > 50
    assert kept.max() < 60
