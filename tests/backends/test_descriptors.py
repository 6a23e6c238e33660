import numpy as np
import pytest
import torch

from splatwise.backends import backend_for


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (8, 32), (13, 70), (67, 5)])
def test_the_nearest_descriptors_are_exact(cpu, rows, columns):
    vectors = np.random.default_rng(0).random((rows + columns, 128)) ** 3
    vectors *= 250 / np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors[[0, -1]] = [127] * 4 + [0] * 124  # the largest elements and product that there can be
    first, second = np.split(np.rint(vectors).astype(np.uint8), [rows])
    found = {name: np.empty(rows, np.uint16) for name in ("best", "runner_up")}
    found |= {"nearest": np.empty(rows, np.int32), "best_of_second": np.empty(columns, np.uint16)}
    given = {"first": first.view(np.uint16), "second": second.view(np.uint16)}
    launch = backend_for(torch.empty(0)).launcher
    launch("nearest_descriptors", rows=rows, columns=columns, **given, **found)

    products = first.astype(int) @ second.T.astype(int)
    ranked = np.sort(np.pad(products, ((0, 0), (1, 0))))
    assert np.array_equal([found["best"], found["runner_up"]], [ranked[:, -1], ranked[:, -2]])
    assert np.array_equal(products[range(rows), found["nearest"]], ranked[:, -1])
    assert np.array_equal(found["best_of_second"], products.max(axis=0))
