"""The pool of device memory, on blocks that stand for a driver's."""

import numpy as np

from splatwise.backends.webgpu.buffers import Pool

MOST = 1 << 28


class Driver:
    def __init__(self):
        self.made, self.pool = 0, Pool(self.allocate, lambda: None)

    def allocate(self, words):
        self.made += 1
        return object()

    def frame(self, gaussians, pairs):
        """Holds what a render and its backward pass do, and then lets go."""
        sizes = [gaussians * words for words in (8, 3, 1, 1, 1, 1, 11)]
        sizes += [pairs * words for words in (1, 1, 1, 1, 2, 11)]
        return len([self.pool.take(size, MOST) for size in sizes])


def test_a_million_gaussians_with_pairs_that_vary_by_view_settle_into_no_allocation():
    driver, views = Driver(), np.random.default_rng(0).integers(5_000_000, 16_000_000, 100).tolist()
    for pairs in views:
        driver.frame(1_000_000, pairs)
    settled = driver.made
    for pairs in views:
        driver.frame(1_000_000, pairs)
    assert driver.made == settled < 50


def test_the_blocks_of_sizes_that_are_outgrown_go_back_to_the_driver():
    driver = Driver()
    for gaussians in range(200_000, 4_000_000, 200_000):
        driver.frame(gaussians, 5 * gaussians)
    needed = 4_000_000 * (26 + 5 * 17)
    assert needed * 0.9 < sum(driver.pool._sizes.values()) < 2.5 * needed
    driver.pool.trim(0)
    assert not driver.pool._sizes
