"""Why each photo that has no pose probably has none."""

from collections import defaultdict
from collections.abc import Collection

import cv2
import numpy as np

from splatwise.sfm.solver.view_graph import ViewGraph

REMEDIES = {
    "blur": "hold still, move more slowly or add light",
    "few features": "keep textured things in view beside blank, shiny or dark ones",
    "no overlap": "add photos between these and the rest, each sharing two thirds of its view",
    "a separate group": "these match only each other: add photos that join them to the rest",
    "too few points in common": "take smaller steps here, and walk rather than turn on the spot",
}
_FEW_FEATURES = 300
_BLURRED = 0.6  # of the usual sharpness
_COMPARED, _SIDE = 12, 640  # photos that give the usual sharpness, and their size


def causes(graph: ViewGraph, posed: Collection[int]) -> dict[int, str]:
    """A key of `REMEDIES` for each photo that is not `posed`."""
    if not (lost := [photo for photo in graph.order() if photo not in posed]):
        return {}
    partners = defaultdict(set)
    for first, second in graph.edges:
        partners[first].add(second)
        partners[second].add(first)
    others = sorted(posed or graph.names)
    usual = np.median([_sharpness(graph, x) for x in others[:: len(others) // _COMPARED + 1]])

    def cause(photo: int) -> str:
        if 0 < _sharpness(graph, photo) < _BLURRED * usual:
            return "blur"
        if graph.feature_counts[photo] < _FEW_FEATURES:
            return "few features"
        if not partners[photo]:
            return "no overlap"
        apart = posed and partners[photo].isdisjoint(posed)
        return "a separate group" if apart else "too few points in common"

    return {photo: cause(photo) for photo in lost}


def _sharpness(graph: ViewGraph, photo: int) -> float:
    """Fine detail beside coarse, along the axis that has less. Zero for a blank photo."""
    data = np.fromfile(graph.images / graph.names[photo], np.uint8)
    stored = cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)
    assert stored is not None
    size = np.ceil(np.flip(stored.shape) * min(1, _SIDE / max(stored.shape))).astype(int)
    pixels = cv2.resize(stored, size.tolist(), interpolation=cv2.INTER_AREA).astype(np.float32)
    if min(pixels.shape) < 8 or pixels.std() < 4:
        return 0.0
    return min(
        float(np.diff(x, 2, axis=0).std() / ((x[4:] - x[:-4]).std() + 1e-6))
        for x in (pixels, pixels.T)
    )
