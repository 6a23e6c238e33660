"""Image retrieval: which photos look alike, by VLAD (Jegou and others) on their own features."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from splatwise.sfm.solver.features import Descriptors

Vectors = NDArray[np.float32]

_WORDS, _SAMPLES, _ROUNDS = 64, 20_000, 8


def vocabulary(photos: Iterable[Descriptors], count: int) -> Vectors:
    """[words, 128]: spherical k-means on a sample of the features of `count` photos."""
    rng, each = np.random.default_rng(0), -(-_SAMPLES // count)
    drawn = [rng.permutation(descriptors)[:each].copy() for descriptors in photos]
    sample = _unit(np.concatenate([*drawn, np.ones((1, 128))]).astype(np.float32))  # never empty
    words = rng.choice(sample, _WORDS)
    for _ in range(_ROUNDS):
        words = _unit(_memberships(sample, words) @ sample)
    return words


def vlad(descriptors: Descriptors, words: Vectors) -> Vectors:
    """How a photo's features depart from each word."""
    features = _unit(descriptors.astype(np.float32))
    members = _memberships(features, words)
    return _unit(members @ features - members.sum(axis=1, keepdims=True) * words).ravel()


def similarities(vlads: Vectors) -> Vectors:
    """[photos, photos], from -1 to 1. What all the photos have in common counts for nothing."""
    vlads = _unit(vlads - vlads.mean(axis=0))
    return vlads @ vlads.T


def _memberships(features: Vectors, words: Vectors) -> Vectors:
    """[words, F]: 1 where a word is a feature's nearest."""
    return np.eye(len(words), dtype=np.float32)[:, (features @ words.T).argmax(axis=1)]


def _unit(rows: Vectors) -> Vectors:
    scaled: Vectors = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    return scaled
