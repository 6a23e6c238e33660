"""From the view graph to a model: two mappers try, and the one that explains more is kept.

Global mapping solves all rotations and then all positions at once, so it closes loops and shrugs
off a patterned carpet. Incremental mapping copes with few matches and with forward motion.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap
from pycolmap import Reconstruction

from splatwise.sfm.solver.adjustment import adjust
from splatwise.sfm.solver.calibration import write_calibrated
from splatwise.sfm.solver.global_mapping import mapping_globally
from splatwise.sfm.solver.incremental import Mapper
from splatwise.sfm.solver.matching import SEED
from splatwise.sfm.solver.parent import stage
from splatwise.sfm.solver.view_graph import ViewGraph

_SKELETON = 150  # matches of each pair, which are enough to pose by
_FEW_POINTS = 200  # for each photo; with fewer, those that only two photos see are worth having
_CALIBRATING_PHOTOS = 40  # for each lens, from which its principal point can be told
_OFF_CENTRE = 0.02  # of a photo's sides: a principal point further out has only drifted there
_LONG = 200  # photos, over which a slightly wrong lens bends a walk visibly
_MOSTLY = 0.8  # of the photos: a model that has so many is extended, and not solved again


def reconstruct(graph: ViewGraph, earlier: Reconstruction, *, lenient: bool) -> Reconstruction:
    """The best model that the graph gives now, or else the `earlier` one. It may be empty."""
    advance, skeleton = stage("Posing", len(graph.names)), graph.cached(_SKELETON)

    def mapper(advance: Callable[[], None]) -> Mapper:
        return Mapper(skeleton, advance, lenient=lenient)

    if earlier.num_reg_images() >= _MOSTLY * len(graph.names):
        incremental = mapper(advance)
        found = [_merged([incremental.extend(earlier), *incremental.models()])]
    else:
        found = _rivals(graph, mapper, advance)
    best = max(found, key=lambda model: _explained(model, graph))
    return best if best.num_reg_images() >= earlier.num_reg_images() else earlier


def polished(graph: ViewGraph, model: Reconstruction) -> Reconstruction:
    """With the points of all the matches, and adjusted to them."""
    advance, matches = stage("Adjusting", 1), graph.cached()
    sparse = model.compute_mean_observations_per_reg_image() < _FEW_POINTS
    if model.num_reg_images() >= _LONG:
        # Lens and bend trade along a curved valley, in which COLMAP's adjustment stalls.
        adjust(model, {}, {}, [], per_cell=1)
    uses = Counter(graph.cameras[photo].camera_id for photo in model.reg_image_ids())
    for free in [True, False] if min(uses.values()) >= _CALIBRATING_PHOTOS else [False]:
        result = Mapper(matches, lambda: None, lenient=sparse).polish(model, principal_points=free)
        if all(map(_is_centred, result.cameras.values())):
            break
    advance()
    return result


def _is_centred(camera: pycolmap.Camera) -> bool:
    sides = zip(camera.principal_point_idxs(), (camera.width, camera.height), strict=False)
    return all(abs(camera.params[index] / side - 0.5) < _OFF_CENTRE for index, side in sides)


def _rivals(
    graph: ViewGraph, mapper: Callable[[Callable[[], None]], Mapper], advance: Callable[[], None]
) -> list[Reconstruction]:
    """The global mapper's model and the incremental one's, made side by side if threads allow."""
    adjustments = 1 if len(graph.names) >= _LONG else 2  # `polished` has more for a long one
    with TemporaryDirectory(dir=graph.scratch) as folder:
        write_calibrated(graph, database := Path(folder, "graph.db"), _SKELETON)
        with mapping_globally(database, graph.images, adjustments, SEED) as global_model:
            if graph.threads == 1:
                global_model()
            incremental = _merged(mapper(advance).models())
            return [mapper(lambda: None).extend(global_model()), incremental]


def _merged(models: Iterable[Reconstruction]) -> Reconstruction:
    """The largest, with the poses and points of those that share photos with it."""
    whole, *parts = sorted(models, key=lambda x: -x.num_reg_images()) or [Reconstruction()]
    while joined := [part for part in parts if _join(whole, part)]:
        parts = [part for part in parts if all(part is not other for other in joined)]
    return whole


def _join(whole: Reconstruction, part: Reconstruction) -> bool:
    """Move what only `part` has into `whole`, if the photos that they share agree on how."""
    if not (whole_from_part := pycolmap.align_reconstructions_via_reprojections(part, whole)):
        return False
    part.transform(whole_from_part)
    for photo in sorted({*part.reg_image_ids()} - {*whole.reg_image_ids()}):
        image = part.image(photo)
        if not whole.exists_camera(image.camera_id):
            whole.add_camera_with_trivial_rig(part.camera(image.camera_id))
        fresh = pycolmap.Image(image.name, [x.xy for x in image.points2D], image.camera_id, photo)
        whole.add_image_with_trivial_frame(fresh, image.cam_from_world())
    for _, point in sorted(part.points3D.items()):
        seen = [(x, whole.image(x.image_id).point2D(x.point2D_idx)) for x in point.track.elements]
        if len(free := [copy(x) for x, feature in seen if not feature.has_point3D()]) > 1:
            whole.add_point3D(point.xyz, pycolmap.Track(free))
    return True


def _explained(model: Reconstruction, graph: ViewGraph) -> int:
    """The matches that it gives one point. A wrong pose or an open loop loses some."""
    points = {photo: np.full(count, -1) for photo, count in graph.feature_counts.items()}
    for number, point in model.points3D.items():
        for sighting in point.track.elements:
            points[sighting.image_id][sighting.point2D_idx] = number
    total = 0
    for pair, edge in graph.edges.items():
        first, second = (points[x][y] for x, y in zip(pair, edge.inlier_matches.T, strict=True))
        total += int(np.count_nonzero((first == second) & (first >= 0)))
    return total
