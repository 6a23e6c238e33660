"""Which photos to compare, and which of their SIFT features are the same."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Descriptors = NDArray[np.uint8]  # [F, 128], each of length 512
Pair = tuple[int, int]  # of photos, the earlier first

_EXHAUSTIVE_UP_TO = 24  # photos
_FOLLOWING = (1, 2, 3, 5)  # by name, which is usually by time
_WORDS, _WORD_SAMPLES, _WORD_ROUNDS = 64, 20_000, 8
# COLMAP's limits: on the angle between two descriptors, and on its ratio to the runner-up's.
_LARGEST_ANGLE, _LARGEST_RATIO = 0.7, 0.8
_ROWS = 256  # of the table of products at a time, which then stay in the cache


def choose_pairs(
    count: int, descriptors_of: Callable[[int], Descriptors], retrieved_pairs: int
) -> set[Pair]:
    """All pairs of a few photos. Of many: neighbours by name, and image retrieval to close loops.

    `retrieved_pairs` is how many of its most similar photos each one is paired with.
    """
    if count <= _EXHAUSTIVE_UP_TO:
        return set(combinations(range(count), 2))
    pairs = {(photo, photo + gap) for gap in _FOLLOWING for photo in range(count - gap)}
    words = _vocabulary(count, descriptors_of)
    vlads = np.stack([_vlad(descriptors_of(photo), words) for photo in range(count)])
    vlads = _unit(vlads - vlads.mean(axis=0))
    for photo, vlad in enumerate(vlads):
        similarity = vlads @ vlad
        similarity[photo] = -np.inf
        for other in np.argsort(-similarity, kind="stable")[:retrieved_pairs].tolist():
            pairs.add((min(photo, other), max(photo, other)))
    return pairs


def match(first: Descriptors, second: Descriptors) -> NDArray[np.uint32]:
    """[M, 2]: the features that are each other's nearest, and clearly so.

    The products are whole numbers under 2^24, so float32 gives them exactly on any machine.
    """
    if not len(first) or not len(second):
        return np.empty((0, 2), np.uint32)
    rows, columns = first.astype(np.float32), second.T.astype(np.float32, order="C")
    nearest = np.empty(len(first), np.intp)
    best, runner_up = np.empty((2, len(first)), np.float32)
    best_of_second = np.zeros(len(second), np.float32)
    for start in range(0, len(first), _ROWS):
        span = slice(start, start + _ROWS)
        products = rows[span] @ columns
        np.maximum(best_of_second, products.max(axis=0), out=best_of_second)
        nearest[span] = products.argmax(axis=1)
        peaks = np.arange(len(products)), nearest[span]
        best[span], products[peaks] = products[peaks], 0
        runner_up[span] = products.max(axis=1)
    angle, next_angle = np.arccos(np.minimum(np.stack([best, runner_up]) / 512**2, 1))
    clear = (angle < _LARGEST_ANGLE) & (angle < _LARGEST_RATIO * next_angle)
    kept = np.flatnonzero(clear & (best == best_of_second[nearest]))
    _, once = np.unique(nearest[kept], return_index=True)  # two may tie for one
    return np.column_stack([kept[once], nearest[kept[once]]]).astype(np.uint32)


def _vocabulary(count: int, descriptors_of: Callable[[int], Descriptors]) -> NDArray[np.float32]:
    """[words, 128]: spherical k-means on a sample of these photos' own features."""
    rng, each = np.random.default_rng(0), -(-_WORD_SAMPLES // count)
    drawn = [rng.permutation(descriptors_of(photo))[:each].copy() for photo in range(count)]
    sample = _unit(np.concatenate([*drawn, np.ones((1, 128))]).astype(np.float32))  # never empty
    words = rng.choice(sample, _WORDS)
    for _ in range(_WORD_ROUNDS):
        words = _unit(_memberships(sample, words) @ sample)
    return words


def _vlad(descriptors: Descriptors, words: NDArray[np.float32]) -> NDArray[np.float32]:
    """A photo's VLAD vector (Jegou and others): how its features depart from each word."""
    features = _unit(descriptors.astype(np.float32))
    members = _memberships(features, words)
    return _unit(members @ features - members.sum(axis=1, keepdims=True) * words).ravel()


def _memberships(features: NDArray[np.float32], words: NDArray[np.float32]) -> NDArray[np.float32]:
    """[words, F]: 1 where a word is a feature's nearest."""
    return np.eye(len(words), dtype=np.float32)[:, (features @ words.T).argmax(axis=1)]


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    scaled: NDArray[np.float32] = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    return scaled
