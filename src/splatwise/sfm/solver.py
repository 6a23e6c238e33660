"""The child process: COLMAP on the photos in the folder that it is given. No torch or Pillow here.

The result does not depend on the number of threads: photos are numbered before their features are
found, every RANSAC is seeded, and the mapper, whose sums would vary, runs on one thread.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pycolmap
from numpy.typing import NDArray

from splatwise.core.names import natural_key
from splatwise.sfm.matching import Descriptors, Pair, choose_pairs, match

_MODELS = {"perspective": "RADIAL", "fisheye": "OPENCV_FISHEYE"}
_FISHEYE_SPANS = np.radians(np.arange(70, 211, 10))  # fields of view to try, on the longer side
_CALIBRATING_PAIRS = 6
_DETECT_AT = 1600  # pixels along the longer side; photos much smaller than that are doubled
_FEATURES = 2048  # for each photo, roughly: COLMAP keeps or drops a whole scale level at once
_FEWEST_MATCHES = 20  # below which a pair is not worth verifying
_RETRIEVED_PAIRS = (10, 40)  # for each photo: in the first round, then for those left unposed
_NEAREST_BY_GPS = 8
_SEED = 0


class _Photo(NamedTuple):
    camera: pycolmap.Camera
    places: NDArray[np.float64]  # [F, 2], in pixels
    descriptors: Descriptors


def solve(
    work: Path, scratch: Path, cameras: Sequence[Sequence[str]], lens: str, threads: int
) -> None:
    """`cameras` lists the names of the photos that share each lens."""
    database, image_folder = scratch / "database.db", work / "images"
    _find_features(database, image_folder, cameras, lens, threads)
    with pycolmap.Database.open(database) as db:
        images = sorted(db.read_all_images(), key=lambda image: natural_key(image.name))
        ids = [image.image_id for image in images]
        for camera in db.read_all_cameras() if lens == "fisheye" else ():
            _guess_fisheye(db, camera, ids)
    best, tried = pycolmap.Reconstruction(), set[Pair]()
    for retrieved_pairs in _RETRIEVED_PAIRS:
        unposed = set(ids) - set(best.reg_image_ids())
        with pycolmap.Database.open(database) as db:
            pairs = _pairs(db, ids, retrieved_pairs) - tried
            if not (pairs := {pair for pair in pairs if unposed.intersection(pair)}):
                break
            _match(db, sorted(pairs), threads)
        tried |= pairs
        best = max(
            [best, *_models(database, image_folder, len(ids))], key=lambda m: m.num_reg_images()
        )
        if best.num_reg_images() >= 0.95 * len(ids):
            break
    if best.num_reg_images() > 2:  # any two photos with enough false matches make a model
        (work / "sparse/0").mkdir(parents=True)
        best.write_binary(work / "sparse/0")


def _find_features(
    database: Path, image_folder: Path, cameras: Sequence[Sequence[str]], lens: str, threads: int
) -> None:
    pycolmap.Database.open(database).close()
    reader = pycolmap.ImageReaderOptions(camera_model=_MODELS[lens])
    for names in cameras:
        pycolmap.import_images(database, image_folder, pycolmap.CameraMode.SINGLE, names, reader)

    @lru_cache
    def extractor(_thread: int, doubled: bool) -> pycolmap.FeatureExtractor:
        options = pycolmap.FeatureExtractionOptions(use_gpu=False)
        options.sift.max_num_features, options.sift.max_num_orientations = _FEATURES, 1
        options.sift.first_octave = -1 if doubled else 0
        return pycolmap.FeatureExtractor.create(options, pycolmap.Device.cpu)

    def find(name: str) -> tuple[NDArray[np.float32], pycolmap.FeatureDescriptors]:
        photo = pycolmap.Bitmap.read(image_folder / name, as_rgb=False)
        assert photo is not None, f"COLMAP cannot read {name}"
        size = np.array([photo.width, photo.height])
        if size.max() > _DETECT_AT:
            photo.rescale(*np.ceil(size * _DETECT_AT / size.max()).astype(int).tolist())
        doubled = bool(size.max() < 0.7 * _DETECT_AT)
        keypoints, descriptors = extractor(threading.get_ident(), doubled).extract(photo)
        places = pycolmap.keypoints_to_matrix(keypoints)[:, :2] * size / (photo.width, photo.height)
        return places.astype(np.float32), descriptors

    with pycolmap.Database.open(database) as db, ThreadPoolExecutor(min(threads, 16)) as pool:
        photos = db.read_all_images()
        advance = _stage("Finding features", len(photos))
        found = pool.map(find, [photo.name for photo in photos])
        for photo, (places, descriptors) in zip(photos, found, strict=True):
            db.write_keypoints(photo.image_id, places)
            db.write_descriptors(photo.image_id, descriptors)
            advance()


def _guess_fisheye(db: pycolmap.Database, camera: pycolmap.Camera, ids: Sequence[int]) -> None:
    """Take the focal length that most matches fit. COLMAP cannot start on a fisheye without one."""
    own = [id_ for id_ in ids if db.read_image(id_).camera_id == camera.camera_id]
    pairs = list(zip(own, own[2:], strict=False))  # far enough apart to show the distortion
    samples = []
    for pair in pairs[:: len(pairs) // _CALIBRATING_PAIRS or 1]:
        first, second = (_photo(db, id_) for id_ in pair)
        samples.append((first.places, second.places, match(first.descriptors, second.descriptors)))
    side, options = max(camera.width, camera.height), _verification()
    options.ransac.max_error = side / 1000
    camera.has_prior_focal_length = True

    def support(span: float) -> tuple[int, float]:
        camera.focal_length = side / span
        fits = (
            pycolmap.estimate_two_view_geometry(camera, first, camera, second, matches, options)
            for first, second, matches in samples
        )
        return sum(len(fit.inlier_matches) for fit in fits), -abs(span - _FISHEYE_SPANS.mean())

    camera.focal_length = side / max(_FISHEYE_SPANS, key=support)
    db.update_camera(camera)


def _pairs(db: pycolmap.Database, ids: Sequence[int], retrieved_pairs: int) -> set[Pair]:
    """Of image ids, the lower first."""
    chosen = choose_pairs(len(ids), lambda photo: _descriptors(db, ids[photo]), retrieved_pairs)
    pairs = [(ids[first], ids[second]) for first, second in chosen]
    if sum(prior.has_position() for prior in db.read_all_pose_priors()) > _NEAREST_BY_GPS:
        nearest = pycolmap.SpatialPairingOptions(max_num_neighbors=_NEAREST_BY_GPS, num_threads=1)
        pairs += pycolmap.SpatialPairGenerator(nearest, db).all_pairs()
    return {(min(pair), max(pair)) for pair in pairs}


def _match(db: pycolmap.Database, pairs: Sequence[Pair], threads: int) -> None:
    """Store the matches of each pair that one motion of the camera explains."""
    options, photo = _verification(), lru_cache(maxsize=128)(partial(_photo, db))

    def verified(first: _Photo, second: _Photo) -> pycolmap.TwoViewGeometry | None:
        if len(matches := match(first.descriptors, second.descriptors)) < _FEWEST_MATCHES:
            return None
        return pycolmap.estimate_two_view_geometry(*first[:2], *second[:2], matches, options)

    advance, batch = _stage("Matching", len(pairs)), 8 * threads
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(pairs), batch):  # in batches, so that few photos are in memory
            some = pairs[start : start + batch]
            results = [pool.submit(verified, *map(photo, pair)) for pair in some]
            for pair, result in zip(some, results, strict=True):
                if (geometry := result.result()) and len(geometry.inlier_matches):
                    db.write_matches(*pair, geometry.inlier_matches)
                    db.write_two_view_geometry(*pair, geometry)
                advance()


def _models(database: Path, image_folder: Path, count: int) -> list[pycolmap.Reconstruction]:
    options = pycolmap.IncrementalPipelineOptions(num_threads=1, random_seed=_SEED)
    options.min_model_size = min(options.min_model_size, count // 2)
    # COLMAP's defaults adjust the whole model far more often, and to many more digits.
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
    options.ba_global_max_refinements, options.ba_global_function_tolerance = 2, 1e-4
    options.ba_local_max_refinements, options.ba_local_function_tolerance = 1, 1e-3
    pycolmap.set_random_seed(_SEED)
    advance = _stage("Posing", count)

    def advance_twice() -> None:
        advance()
        advance()

    models = pycolmap.incremental_mapping(
        database,
        image_folder,
        database.with_name("models"),
        options,
        initial_image_pair_callback=advance_twice,
        next_image_callback=advance,
    )
    return list(models.values())


def _verification() -> pycolmap.TwoViewGeometryOptions:
    options = pycolmap.TwoViewGeometryOptions()
    # Matches that pass the ratio test are mostly right. The default ten thousand trials go on
    # looking for a homography that is not there.
    options.ransac.min_num_trials, options.ransac.max_num_trials = 30, 300
    options.ransac.random_seed = _SEED
    return options


def _photo(db: pycolmap.Database, image_id: int) -> _Photo:
    camera = db.read_camera(db.read_image(image_id).camera_id)
    return _Photo(camera, db.read_keypoints(image_id).astype(float), _descriptors(db, image_id))


def _descriptors(db: pycolmap.Database, image_id: int) -> Descriptors:
    return np.array(db.read_descriptors(image_id).data, np.uint8).reshape(-1, 128)


def _stage(label: str, total: int) -> Callable[[], None]:
    """Open a stage of the parent's progress, and return what reports each piece of it."""
    left = iter(range(total + 1))  # the mapper may pose a photo in several models

    def report() -> None:
        if next(left, None) is not None:
            print(json.dumps([label, total]), flush=True)

    report()
    return report


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    folder, job = map(Path, sys.argv[1:])
    solve(folder, job.parent, **json.loads(job.read_text()))
