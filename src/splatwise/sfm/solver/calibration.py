"""What global mapping starts from: each lens's focal length, and each pair's relative pose."""

from pathlib import Path

import pycolmap
from pycolmap import TwoViewGeometry

from splatwise.sfm.solver.matching import SEED, is_perspective
from splatwise.sfm.solver.pairing import Pair
from splatwise.sfm.solver.view_graph import ViewGraph

_TOLERANCE = 1 / 500  # of a photo's longer side, which leaves room for the unknown distortion


def write_calibrated(graph: ViewGraph, path: Path, most: int) -> None:
    """As `ViewGraph.write`, with the focal lengths that the fundamental matrices agree on."""
    graph.write(path, most).close()
    if not graph.edges or not all(map(is_perspective, graph.cameras.values())):
        return
    options = pycolmap.ViewGraphCalibrationOptions(random_seed=SEED)
    options.reestimate_relative_pose = False  # which is done below, on all threads
    pycolmap.calibrate_view_graph(path, options)

    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        cameras = {camera.camera_id: camera for camera in database.read_all_cameras()}
        matches = {pair: database.read_matches(*pair) for pair in sorted(graph.edges)}

        def relative_pose(pair: Pair) -> TwoViewGeometry:
            first, second = (cameras[graph.cameras[photo].camera_id] for photo in pair)
            places = [
                graph.features(x).places[y] for x, y in zip(pair, matches[pair].T, strict=True)
            ]
            ransac = pycolmap.RANSACOptions(random_seed=SEED, min_num_trials=10, max_num_trials=200)
            ransac.max_error = _TOLERANCE * max(first.width, first.height)
            geometry = TwoViewGeometry()
            if fit := pycolmap.estimate_relative_pose(first, places[0], second, places[1], ransac):
                geometry.config = pycolmap.TwoViewGeometryConfiguration.CALIBRATED
                geometry.cam2_from_cam1 = fit["cam2_from_cam1"]
                geometry.inlier_matches = matches[pair][fit["inlier_mask"]]
            return geometry

        poses = graph.each("Calibrating", relative_pose, list(matches))
        for pair, geometry in zip(matches, poses, strict=True):
            database.update_two_view_geometry(*pair, geometry)
