"""The palette's k-means."""

import pytest
import torch
from scipy.cluster.vq import kmeans2
from torch.testing import assert_close

from splatwise.core.kmeans import kmeans
from tests.training_parts import assert_same_bits_at_any_thread_count


def cloud(count, width=9):
    rng = torch.Generator().manual_seed(0)
    return torch.randn(count, width, generator=rng) * torch.rand(count, 1, generator=rng)


@pytest.mark.parametrize(("clusters", "allowance"), [(50, 1.05), (1200, 1.2)])
def test_error_is_near_that_of_plain_lloyd(clusters, allowance):
    points = cloud(12_000)
    centres, labels = kmeans(points, clusters)
    assert 0.95 * clusters <= len(centres) <= clusters
    sums = torch.zeros_like(centres).index_add_(0, labels, points)
    assert_close(centres, sums / labels.bincount()[:, None])
    plain, plain_labels = kmeans2(points.numpy(), points[:clusters].numpy(), minit="matrix")
    best = (points - torch.from_numpy(plain[plain_labels])).square().sum()
    assert (points - centres[labels]).square().sum() < allowance * best


@pytest.mark.parametrize("clusters", [20, 2000, 5000])
@pytest.mark.parametrize("distinct", [1, 12])
def test_few_distinct_points_are_kept_exactly(distinct, clusters):
    points = torch.zeros(3000, 9)
    points[: distinct - 1] = cloud(distinct - 1)
    centres, labels = kmeans(points, clusters)
    assert_close(centres[labels], points)


def test_a_distant_stray_does_not_blur_the_rest():
    points, errors = cloud(6000), []
    for stray in (0.0, 1e6):
        points[0] = stray
        centres, labels = kmeans(points, 1500)
        errors.append((points - centres[labels]).square().sum())
    assert errors[1] < 1.1 * errors[0]


def test_no_points():
    centres, labels = kmeans(torch.zeros(0, 9), 4)
    assert (centres.shape, labels.shape) == ((0, 9), (0,))


def test_same_bits_at_any_thread_count():
    assert_same_bits_at_any_thread_count(lambda: kmeans(cloud(5000, 45), 1100))


def test_heavy_points_get_nearer_centres():
    points = torch.randn(6000, 8, generator=torch.Generator().manual_seed(0))
    weights = torch.ones(6000)
    weights[:600] = 50
    errors = []
    for given in (None, weights):
        centres, labels = kmeans(points, 1500, weights=given)
        errors.append((centres[labels] - points)[:600].square().mean())
    assert errors[1] < errors[0] / 4
