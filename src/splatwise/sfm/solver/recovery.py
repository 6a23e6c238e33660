"""Posing cheaply first, and then spending more on just the photos that are left out."""

from collections.abc import Mapping, Sequence

from pycolmap import Reconstruction

from splatwise.sfm.solver import parent
from splatwise.sfm.solver.mapping import polished, reconstruct
from splatwise.sfm.solver.pairing import CLOSEST, NARROW, WIDE
from splatwise.sfm.solver.view_graph import ViewGraph

Positions = Mapping[str, Sequence[float]]  # by name, in metres

_FEWEST_POINTS = 50  # that hold a photo firmly in place


def pose_all(graph: ViewGraph, positions: Positions) -> Reconstruction:
    """A model of as many of the graph's photos as can be posed. It may be empty."""
    graph.compare(graph.neighbours(positions).pairs(graph.names, NARROW))
    model = reconstruct(graph, Reconstruction(), lenient=False)
    for remedy in (_more_frames, _wider_matching, _finer_features):
        # More matches between the same features would not help a photo that has few.
        least = _FEWEST_POINTS if remedy is _finer_features else 0
        firm = {x for x in model.reg_image_ids() if model.image(x).num_points3D >= least}
        if (lost := graph.names.keys() - firm) and remedy(graph, lost, positions):
            model = reconstruct(graph, model, lenient=True)
    return polished(graph, model) if model.num_reg_images() else model


def _more_frames(graph: ViewGraph, lost: set[int], positions: Positions) -> bool:
    frames = parent.more_frames([name for photo, name in graph.names.items() if photo not in lost])
    if not frames:
        return False
    cameras = {name: graph.cameras[photo] for photo, name in graph.names.items()}
    new = graph.add({name: cameras[like] for name, like in frames.items()})
    return graph.compare(graph.neighbours(positions).pairs(new, NARROW))


def _wider_matching(graph: ViewGraph, lost: set[int], positions: Positions) -> bool:
    graph.compare(graph.neighbours(positions).pairs(lost, WIDE) - graph.compared)
    return bool(graph.edges)  # even with no new match, a lenient mapper may do better


def _finer_features(graph: ViewGraph, lost: set[int], positions: Positions) -> bool:
    """The photos around those that are lost are refined too, to give them points to be posed by."""
    pairs = graph.neighbours(positions).pairs(lost, CLOSEST)
    graph.refine({photo for pair in pairs for photo in pair})
    return graph.compare(pairs | {pair for pair in graph.edges if graph.refined.issuperset(pair)})
