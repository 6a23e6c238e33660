"""The first guess at each lens, which bundle adjustment refines."""

from pathlib import Path

import numpy as np
import pycolmap

from splatwise.sfm.solver.matching import verify
from splatwise.sfm.solver.view_graph import ViewGraph

_MODELS = {
    "perspective": "RADIAL",
    "fisheye": "OPENCV_FISHEYE",
    "equirectangular": "EQUIRECTANGULAR",
}
_FISHEYE_SPANS = np.radians(np.arange(70, 211, 10))  # fields of view to try, on the longer side
_CALIBRATING_PAIRS = 6


def camera_of(photo: Path, lens: str, camera_id: int) -> pycolmap.Camera:
    """With the focal length in the photo's EXIF, or else a usual one."""
    options = pycolmap.ImageReaderOptions(camera_model=_MODELS[lens])
    camera = pycolmap.infer_camera_from_image(photo, options)
    camera.camera_id = camera_id
    return camera


def calibrate_fisheye(graph: ViewGraph, camera: pycolmap.Camera) -> None:
    """Take the focal length that most matches fit. No mapper can start on a fisheye without one."""
    own = [photo for photo in graph.order() if graph.cameras[photo] is camera]
    pairs = list(zip(own, own[2:], strict=False))  # far enough apart to show the distortion
    samples = [
        (
            (graph.features(first).places, graph.features(second).places),
            graph.match((first, second)),
        )
        for first, second in pairs[:: len(pairs) // _CALIBRATING_PAIRS or 1]
    ]
    side = max(camera.width, camera.height)
    camera.has_prior_focal_length = True

    def support(span: float) -> tuple[int, float]:
        camera.focal_length = side / span
        fits = (verify((camera, camera), *sample, tolerance=side / 1000) for sample in samples)
        return sum(len(fit.inlier_matches) for fit in fits), -abs(span - _FISHEYE_SPANS.mean())

    camera.focal_length = side / max(_FISHEYE_SPANS, key=support)
