"""The Z curve."""

import pytest
import torch

from splatwise.core.morton import morton_order


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_order_is_that_of_interleaved_bits(dimensions):
    cells = torch.randint(2**20, (300, dimensions), generator=torch.Generator().manual_seed(0))
    cells[0], cells[7] = 0, cells[3]
    codes = [
        int("".join(map("".join, zip(*(f"{c:020b}" for c in cell[::-1]), strict=True))), 2)
        for cell in cells.tolist()
    ]
    assert morton_order(cells / 8 - 100).tolist() == sorted(range(300), key=codes.__getitem__)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_coincident_points_keep_their_order(count):
    assert morton_order(torch.ones(count, 3)).tolist() == list(range(count))
