"""A photo's SIFT features, by OpenCV."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

Descriptors = NDArray[np.uint8]  # [F, 128]: RootSIFT, each `LENGTH` long and no element over 127
LENGTH = 250  # so that a product of two fits in 16 bits, however they were rounded


class Detail(NamedTuple):
    pixels: float  # that a photo is shrunk to; SIFT then doubles its sides
    features: int  # the most that are kept
    contrast: float  # the least that a feature has

    def times(self, views: float) -> "Detail":
        """For a photo that shows as much as so many ordinary ones."""
        return Detail(self.pixels * views, round(self.features * views), self.contrast)


COARSE, FINE = Detail(0.45e6, 2600, 0.015), Detail(1.8e6, 8000, 0.005)


class Features(NamedTuple):
    """The largest come first."""

    places: NDArray[np.float64]  # [F, 2] in the photo's pixels, from its corner
    descriptors: Descriptors

    def with_more(self, others: "Features", apart: float) -> "Features":
        """These, under the same numbers, and those of `others` that are `apart` from them all."""
        new = KDTree(self.places).query(others.places)[0] > apart
        places = np.concatenate([self.places, others.places[new]])
        return Features(places, np.concatenate([self.descriptors, others.descriptors[new]]))


def find_features(path: Path, detail: Detail) -> Features:
    as_stored = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
    photo = cv2.imdecode(np.fromfile(path, np.uint8), as_stored)  # imread fails on some names
    assert photo is not None, f"OpenCV cannot read {path}"
    size = np.flip(np.shape(photo))
    shrunk = np.ceil(size * min(1, math.sqrt(detail.pixels / photo.size))).astype(int)
    photo = cv2.resize(photo, shrunk.tolist(), interpolation=cv2.INTER_AREA)
    # Of the strongest, the largest are kept: small ones are more often a pattern that repeats.
    sift = cv2.SIFT.create(2 * detail.features, 3, detail.contrast, enable_precise_upscale=True)
    keypoints, histograms = sift.detectAndCompute(photo, None)
    if not keypoints:
        return Features(np.empty((0, 2)), np.empty((0, 128), np.uint8))
    order = np.argsort([-keypoint.size for keypoint in keypoints], kind="stable")[: detail.features]
    places = (np.array([keypoint.pt for keypoint in keypoints])[order] + 0.5) * size / shrunk
    roots = np.sqrt(histograms / histograms.sum(axis=1, keepdims=True).clip(1))[order]
    return Features(places, np.rint(LENGTH * roots).clip(0, 127).astype(np.uint8))
