"""Colours for points on a surface, from the photos that show them best."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from splatwise.backends.cpu.fusion import paint_points
from splatwise.core.progress import each
from splatwise.surfaces.scan import Scan

_TOLERANCE = 8  # pixels, at the usual distance, between a point and the depth that shows it
_DONORS = 200_000  # points, from which those that no photo shows take their colours


def painted(scan: Scan, points: Tensor, normals: Tensor, slack: float) -> NDArray[np.uint8]:
    """[N, 3]. `slack` is how far the points [N, 3] may lie from the model's surface."""
    sums = torch.zeros(len(points), 5)
    lengths = {"tolerance": _TOLERANCE * scan.pixel + slack, "usual_distance": scan.distance}
    for view in each("Colouring", scan.views):
        seen = scan.depth_view(view)
        paint_points(seen, scan.photo(view, seen.depths), points, normals, sums, **lengths)

    colors, shown = colors_of(sums), sums[:, 4].numpy() > 0
    if len(donors := np.flatnonzero(shown)[:: shown.sum() // _DONORS + 1]):
        tree = KDTree(points.numpy()[donors], balanced_tree=False, compact_nodes=False)
        _, nearest = tree.query(points.numpy()[~shown], eps=1, workers=torch.get_num_threads())
        colors[~shown] = colors[donors[nearest]]
    return colors


def colors_of(sums: Tensor) -> NDArray[np.uint8]:
    """[N, 3], from the sums of `paint_points`."""
    return (sums[:, :3] / sums[:, 3:4]).nan_to_num_().round_().clamp_(0, 255).byte().numpy()
