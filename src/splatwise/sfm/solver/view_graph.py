"""The view graph: photos with their features, and the verified matches between pairs of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import numpy as np
import pycolmap

from splatwise.core.names import natural_key
from splatwise.sfm.solver import retrieval
from splatwise.sfm.solver.features import COARSE, FINE, Detail, Features, find_features
from splatwise.sfm.solver.matching import Matches, match, verify
from splatwise.sfm.solver.pairing import Neighbours, Pair
from splatwise.sfm.solver.parent import stage

T = TypeVar("T")
R = TypeVar("R")

_PANORAMA = 4  # ordinary photos' worth of features
_SAME_FEATURE = 1.5  # pixels


class ViewGraph:
    """Photos go by COLMAP's image ids. Their features stay on disk, in `scratch`."""

    def __init__(self, images: Path, scratch: Path, kernels: ModuleType, threads: int) -> None:
        self.images, self.scratch, self._kernels, self.threads = images, scratch, kernels, threads
        self.names: dict[int, str] = {}
        self.cameras: dict[int, pycolmap.Camera] = {}  # photos with one lens share one object
        self.feature_counts: dict[int, int] = {}
        self.compared: set[Pair] = set()
        self.edges: dict[Pair, pycolmap.TwoViewGeometry] = {}  # the pairs that have matches
        self.refined: set[int] = set()
        self._words: retrieval.Vectors | None = None
        self._vlads: dict[int, retrieval.Vectors] = {}

    def add(self, cameras: Mapping[str, pycolmap.Camera]) -> list[int]:
        """Find the features of more photos, given each one's camera by name. Returns their ids."""
        new = dict(enumerate(sorted(cameras, key=natural_key), len(self.names) + 1))
        self.names |= new
        self.cameras |= {photo: cameras[name] for photo, name in new.items()}
        self.each("Finding features", lambda x: self._keep(x, self._found(x, COARSE)), [*new])
        if self._words is None:
            self._words = retrieval.vocabulary(
                (self.features(x).descriptors for x in new), len(new)
            )
        self._vlads |= {x: retrieval.vlad(self.features(x).descriptors, self._words) for x in new}
        return [*new]

    def refine(self, photos: Iterable[int]) -> None:
        """Give these photos more and finer features. Those that they had keep their numbers."""

        def work(photo: int) -> None:
            self._keep(
                photo, self.features(photo).with_more(self._found(photo, FINE), _SAME_FEATURE)
            )

        self.each("Finding finer features", work, new := sorted({*photos} - self.refined))
        self.refined.update(new)

    def compare(self, pairs: Iterable[Pair]) -> bool:
        """Match and verify the pairs, and tell whether any has more matches than it had."""

        def work(pair: Pair) -> pycolmap.TwoViewGeometry:
            first, second = pair
            places = self.features(first).places, self.features(second).places
            return verify((self.cameras[first], self.cameras[second]), places, self.match(pair))

        gained, pairs = False, sorted(pairs)
        self.compared.update(pairs)
        for pair, found in zip(pairs, self.each("Matching", work, pairs), strict=True):
            if len(found.inlier_matches) > self.strength(pair):
                self.edges[pair], gained = found, True
        return gained

    def strength(self, pair: Pair) -> int:
        return len(self.edges[pair].inlier_matches) if pair in self.edges else 0

    def match(self, pair: Pair) -> Matches:
        return match(self._kernels, *(self.features(photo).descriptors for photo in pair))

    def features(self, photo: int) -> Features:
        with (self.scratch / f"{photo}.features").open("rb") as file:
            return Features(np.load(file), np.load(file))

    def order(self) -> list[int]:
        return sorted(self.names, key=lambda photo: natural_key(self.names[photo]))

    def neighbours(self, positions: Mapping[str, Sequence[float]]) -> Neighbours:
        order = self.order()
        alike = retrieval.similarities(np.stack([self._vlads[photo] for photo in order]))
        tagged = {x: positions[self.names[x]] for x in order if self.names[x] in positions}
        return Neighbours(order, alike, tagged)

    def write(self, path: Path | str, most: int | None = None) -> pycolmap.Database:
        """A new COLMAP database, open, with the `most` largest of each pair's matches."""
        database = pycolmap.Database.open(path)
        with pycolmap.DatabaseTransaction(database):
            for camera in {x.camera_id: x for x in self.cameras.values()}.values():
                database.write_camera(camera, use_camera_id=True)
            for photo, name in self.names.items():
                camera_id = self.cameras[photo].camera_id
                image = pycolmap.Image(name=name, camera_id=camera_id, image_id=photo)
                database.write_image(image, use_image_id=True)
                database.write_keypoints(photo, self.features(photo).places.astype(np.float32))
            for pair in sorted(self.edges):
                edge = copy(self.edges[pair])
                largest = np.argsort(edge.inlier_matches.sum(axis=1), kind="stable")[:most]
                edge.inlier_matches = edge.inlier_matches[np.sort(largest)]
                database.write_matches(*pair, edge.inlier_matches)
                database.write_two_view_geometry(*pair, edge)
        return database

    def cached(self, most: int | None = None) -> pycolmap.DatabaseCache:
        """The same, as the incremental mapper takes it."""
        with self.write(":memory:", most) as database:
            options = pycolmap.DatabaseCacheOptions(load_all_images=True)
            return pycolmap.DatabaseCache.create(database, options)

    def _found(self, photo: int, detail: Detail) -> Features:
        if self.cameras[photo].model == pycolmap.CameraModelId.EQUIRECTANGULAR:
            detail = detail.times(_PANORAMA)
        return find_features(self.images / self.names[photo], detail)

    def _keep(self, photo: int, features: Features) -> None:
        self.feature_counts[photo] = len(features.places)
        with (self.scratch / f"{photo}.features").open("wb") as file:
            for array in features:
                np.save(file, array)

    def each(self, label: str, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        advance, results = stage(label, len(items)), []
        with ThreadPoolExecutor(self.threads) as pool:
            for result in pool.map(work, items):
                results.append(result)
                advance()
        return results
