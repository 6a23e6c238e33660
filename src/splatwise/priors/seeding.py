"""Seed points for the surfaces that depth maps show and the sparse model lacks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import maximum_filter, minimum_filter
from scipy.spatial import KDTree

from splatwise.captures import Capture, View
from splatwise.captures.photos import Pixels, resize
from splatwise.priors.depth import Priors, size_within

_MOST_VIEWS = 60
_CELLS = 96  # along a photo's longer side; a hole is wider than one
_FARTHEST = 4  # times the typical depth; beyond it, a small error in 1 / depth is a large one
_STEEPEST = 1.25  # farthest over nearest depth around a cell; more is an edge, and maps blur those


def fill_holes(capture: Capture, priors: Priors, photo_of: Callable[[View], Pixels]) -> Capture:
    """The capture with more points. A photo's fourth channel says which pixels count."""
    points, colors = capture.points.double().numpy(), capture.colors.numpy()
    views = list(priors.fits)
    for view in views[:: -(-len(views) // _MOST_VIEWS)]:
        size = size_within(view, _CELLS)
        inverse_depth = np.nan_to_num(priors.inverse_depth(view, size))
        photo = resize(photo_of(view), size)
        row, column = np.nonzero(
            (inverse_depth * _FARTHEST * priors.fits[view].typical > 1)
            & (maximum_filter(inverse_depth, 3) < _STEEPEST * minimum_filter(inverse_depth, 3))
            & (photo[..., 3:] == 255).all(-1)
        )

        camera, depth = view.camera.resized(*size), 1 / inverse_depth[row, column]
        K, pose = camera.K.double().numpy(), np.linalg.inv(camera.viewmat.double().numpy())
        rays = np.linalg.solve(K, np.stack([column + 0.5, row + 0.5, np.ones(len(row))]))
        found = (pose[:3, :3] @ (rays * depth) + pose[:3, 3:]).T
        gap, _ = KDTree(points, balanced_tree=False).query(found)
        hole = gap > 2 * depth / K[0, 0]
        points = np.concatenate([points, found[hole]])
        colors = np.concatenate([colors, photo[row[hole], column[hole], :3] / np.float32(255)])
    return replace(
        capture, points=torch.from_numpy(points).float(), colors=torch.from_numpy(colors)
    )
