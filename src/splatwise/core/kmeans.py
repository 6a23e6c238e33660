"""k-means for palettes: tens of thousands of centres for millions of points, on a CPU.

Comparing every point with every centre would take N k dot products a round. Points are instead
split into about sqrt(k) cells, and each cell is clustered alone with its share of the centres.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csc_array
from torch import Tensor

Points = NDArray[np.float32]  # [N, D]
Weights = NDArray[np.float32]  # [N]
Labels = NDArray[np.int64]  # [N], using every number below some count

_MOST_DIRECT = 1024  # centres that are fitted without splitting into cells
_SAMPLES_PER_CENTRE = 128
_ROUNDS = 8
_BLOCK = 1 << 18  # distances held at once: they stay in the cache
# Between whole-number vectors this short, every partial sum of a distance is exact in float32.
# The matrix product then has the same bits however it is shared among threads.
_RADIUS = 2000


def kmeans(
    points: Tensor, clusters: int, seed: int = 0, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """At most `clusters` centres [K, D] for finite points [N, D], and each point's label [N].

    Every centre is the mean of its points. Near centres tend to have near labels. Positive
    `weights` [N] say how much each point's error counts.
    """
    if clusters < 1:
        raise ValueError(f"clusters is {clusters}; expected 1 or more")
    values = points.detach().to("cpu", torch.float32).contiguous().numpy()
    masses = np.ones(len(values), np.float32) if weights is None else weights.float().cpu().numpy()
    labels = _cluster(values, masses, clusters, np.random.default_rng(seed))
    centres = torch.from_numpy(_means(values, masses, labels))
    return centres.to(points), torch.from_numpy(labels).to(points.device)


def _cluster(points: Points, weights: Weights, clusters: int, rng: np.random.Generator) -> Labels:
    if clusters >= len(points):
        return np.arange(len(points))
    if clusters <= _MOST_DIRECT:
        return _lloyd(points, weights, clusters, rng)

    cell_of_point = _lloyd(points, weights, math.isqrt(clusters), rng)
    sizes = np.bincount(cell_of_point)
    if len(sizes) == 1:
        return cell_of_point
    cells = np.split(cell_of_point.argsort(kind="stable"), sizes.cumsum()[:-1])
    spreads = np.array([points[rows].var(axis=0).sum() for rows in cells], np.float64)
    errors = spreads * np.bincount(cell_of_point, weights)

    labels, used = np.empty_like(cell_of_point), 0
    for rows, share in zip(cells, _shares(clusters, sizes, errors + 1e-300), strict=True):
        within = _cluster(points[rows], weights[rows], int(share), rng)
        labels[rows] = used + within
        used += int(within.max()) + 1
    return labels


def _shares(clusters: int, sizes: Labels, errors: NDArray[np.float64]) -> Labels:
    """Centres for each cell: in proportion to its squared error, from one up to its size."""
    shares = np.ones(len(sizes))
    spare = float(clusters - len(sizes))
    # Cells that fill up first are served first, and pass on what they cannot use.
    order = np.argsort((sizes - 1) / (errors / errors.max() + 1e-30), kind="stable")
    for cell, unserved in zip(order, errors[order][::-1].cumsum()[::-1], strict=True):
        extra = min(sizes[cell] - 1, math.floor(spare * (errors[cell] / unserved)))
        shares[cell] += extra
        spare -= extra
    return shares.astype(np.int64)


def _lloyd(points: Points, weights: Weights, clusters: int, rng: np.random.Generator) -> Labels:
    """Fit centres to a sample of the points by Lloyd's rounds, then label them all."""
    grid = points - points.mean(axis=0)
    if not (radius := math.sqrt(np.einsum("nd,nd->n", grid, grid).max())):
        return np.zeros(len(points), np.int64)
    grid *= _RADIUS / radius
    grid.round(out=grid)

    rows = rng.permutation(len(grid))[: clusters * _SAMPLES_PER_CENTRE]
    # Heavy points tend to come first, and so to be seeds.
    rows = rows[(rng.exponential(size=len(rows)) / weights[rows]).argsort(kind="stable")]
    sample, masses = grid[rows], weights[rows]
    # Seeds must differ, or a value that many points share would use up most of them.
    if len(centres := _distinct(sample[: 2 * clusters])[:clusters]) < clusters:
        sample, masses, centres = grid, weights, rng.permutation(_distinct(grid))[:clusters]
    for _ in range(_ROUNDS):
        centres = _means(sample, masses, _nearest(sample, centres)).round()
    return _nearest(grid, centres)


def _distinct(points: Points) -> Points:
    rows = (points + 0).view(f"V{points.shape[1] * points.itemsize}")[:, 0]  # -0 + 0 is 0
    return points[np.sort(np.unique(rows, return_index=True)[1])]


def _nearest(points: Points, centres: Points) -> Labels:
    """Each point's nearest centre, renumbered to skip centres that no point has."""
    # |p - c|^2 ranks as |c|^2 - 2 p.c. The product is torch's, to stay on one pool of threads.
    doubled = torch.from_numpy(-2 * centres).T
    bias = torch.from_numpy(np.square(centres).sum(axis=1))
    step = _BLOCK // len(centres)
    distances = bias.new_empty(min(step, len(points)), len(centres))
    labels = np.empty(len(points), np.int64)
    for start in range(0, len(points), step):
        block = torch.from_numpy(points[start : start + step])
        ranks = torch.addmm(bias, block, doubled, out=distances[: len(block)])
        ranks.numpy().argmin(axis=1, out=labels[start : start + step])
    renumbered: Labels = (np.bincount(labels) > 0).cumsum() - 1
    return renumbered[labels]


def _means(points: Points, weights: Weights, labels: Labels) -> Points:
    totals = np.bincount(labels, weights).astype(np.float32)
    columns = np.arange(len(points) + 1)
    members = csc_array((weights, labels, columns), shape=(len(totals), len(points)))
    return np.asarray(members @ points / totals[:, None], np.float32)
