"""What a step is handed: photos with their alpha and masks, at any size, within a budget."""

import threading
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from splatwise import load_capture
from splatwise.captures.colmap import ColmapCamera
from splatwise.training.appearance.matting import Matting
from splatwise.training.photo_cache import PhotoCache
from tests.captures.builders import save_capture, small_model

PHOTOS = np.random.default_rng(0).integers(0, 256, (20, 24, 32, 3), np.uint8)
SIZES = [(11, 8), (20, 15), (32, 24)]


def passes(budget):
    """Three passes at each size: what was handed out, the decodes, and the bytes held."""
    decodes, taken, held = Counter(), [], []

    def read(index):
        decodes[index] += 1
        return PHOTOS[index].copy()

    cache = PhotoCache(read, budget)
    order = [(index, size) for size in SIZES for _ in range(3) for index in range(len(PHOTOS))]
    for turn, wanted in enumerate(order):
        cache.expect(order[turn : turn + 4])
        taken.append(cache.take(wanted))
        held.append(cache.held)
    return taken, decodes, held


def test_with_room_each_file_is_decoded_once_and_past_sizes_go():
    _, decodes, held = passes(10**9)
    assert set(decodes.values()) == {1}
    assert held[-1] == PHOTOS.nbytes


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 1])
def test_more_photos_than_fit_are_streamed_with_the_same_pixels(share):
    budget = int(share * PHOTOS.nbytes)
    taken, _, held = passes(budget)
    assert budget - PHOTOS[0].nbytes <= max(held) <= budget
    assert all(map(torch.equal, taken, passes(10**9)[0]))


def test_the_size_in_use_comes_before_the_originals():
    _, decodes, _ = passes(PHOTOS.nbytes)
    assert max(decodes.values()) <= len(SIZES)


def test_expected_photos_are_decoded_in_the_background_and_fail_when_taken():
    started = threading.Event()

    def read(index):
        started.set()
        raise ValueError(threading.current_thread().name)

    cache = PhotoCache(read, 0)
    cache.expect([(0, (4, 4))])
    assert started.wait(60)
    with pytest.raises(ValueError, match="photos"):
        cache.take((0, (4, 4)))


def test_small_sizes_do_not_alias():
    stripes = np.zeros((60, 60, 4), np.uint8)
    stripes[:, ::2] = 200, 100, 50, 200
    small = PhotoCache(lambda index: stripes, 0).take((0, (21, 21)))[:, 2:-2]
    assert (small - torch.tensor([100, 50, 25, 100])).abs().max() <= 2


@pytest.mark.parametrize(
    ("alpha", "settings", "expected"),
    [
        (255, None, [200, 100, 50]),
        (102, None, [80, 40, 20, 102]),
        (255, {}, [200, 100, 50, 51]),
        (102, {}, [80, 40, 20, 51]),
        (102, {"background": (1, 0, 0)}, [233, 40, 20, 51]),
        (255, {"mask_mode": "transparent"}, [40, 20, 10, 51]),
        (102, {"mask_mode": "transparent"}, [16, 8, 4, 20]),
    ],
)
def test_alpha_and_masks_are_applied_once(tmp_path, alpha, settings, expected):
    view = load_capture(save_capture(tmp_path)).views[0]
    Image.new("RGBA", (42, 30), (200, 100, 50, alpha)).save(view.path)
    mask = Image.new("L", (84, 60), 51)
    mask.putpixel((0, 0), 255)
    mask.save(tmp_path / "mask.png")
    masks = {} if settings is None else {view: tmp_path / "mask.png"}
    matting = Matting(masks=masks, **settings or {})
    assert matting.decode(view)[15, 20].tolist() == expected


def test_a_mask_is_undistorted_like_its_photo(tmp_path):
    lens = ColmapCamera("SIMPLE_RADIAL", 42, 30, (30.0, 21.0, 15.0, 0.3))
    view = load_capture(save_capture(tmp_path, small_model(camera=lens))).views[0]
    pattern = np.random.default_rng(0).integers(0, 2, (30, 42), np.uint8) * 255
    Image.fromarray(pattern).save(view.path)
    pixels = Matting(masks={view: view.path}).decode(view)
    assert np.array_equal(pixels[..., 3], pixels[..., 0])
    assert not np.array_equal(pixels[..., 3], pattern)
