"""Checking and choosing the Gaussians that go into or come out of a file."""

import os
import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from splatwise.core.splats import MAX_SH_DEGREE, Splats, Vector, choose_origin
from splatwise.core.unpacking import FormatError

REST_COUNTS = [(degree + 1) ** 2 - 1 for degree in range(MAX_SH_DEGREE + 1)]  # rows of `shN`
_ROW_SHAPES: dict[str, list[tuple[int, ...]]] = {
    "means": [(3,)],
    "quats": [(4,)],
    "log_scales": [(3,), (2,)],
    "opacity_logits": [()],
    "sh0": [(1, 3)],
    "shN": [(count, 3) for count in REST_COUNTS],
}
FIELDS = tuple(_ROW_SHAPES)


def from_arrays(**arrays: ArrayLike) -> Splats:
    """A model of the six tables, as contiguous float32, once their shapes are seen to agree."""
    tables: dict[str, Any] = {
        name: torch.from_numpy(np.require(arrays[name], np.float32, ["C", "W", "A", "E"]))
        for name in FIELDS
    }
    for name, table in tables.items():
        allowed = [[*tables["means"].shape[:1], *row] for row in _ROW_SHAPES[name]]
        if [*table.shape] not in allowed or not table.ndim:
            raise FormatError(
                f"{name} has shape {[*table.shape]}; expected {' or '.join(map(str, allowed))}"
            )
    return Splats(**tables)


def model_bytes(count: int, rest_count: int) -> int:
    """The memory of a model with `rest_count` rows of `shN` for each Gaussian."""
    return 4 * count * (14 + 3 * rest_count)


def without_broken(splats: Splats, source: str | os.PathLike[str]) -> Splats:
    """Drop Gaussians with a NaN or an infinity, except where that is the limit of an activation."""
    broken = splats.opacity_logits.isnan()
    # A sum finds out at the speed of memory that there is nothing to look for.
    if splats.log_scales.sum().isnan():
        broken |= splats.log_scales.isnan().any(dim=1)
    for values in (splats.means, splats.quats, splats.sh0, splats.shN):
        if not values.sum().isfinite():
            broken |= ~values.isfinite().flatten(1).all(dim=1)
    if not broken.any():
        return splats
    warnings.warn(
        f"{os.fspath(source)}: left out {int(broken.sum()):,} of {len(splats):,} Gaussians "
        "for their NaN or infinite values",
        stacklevel=3,
    )
    return splats[~broken]


def localised(positions: NDArray[Any]) -> tuple[NDArray[Any], Vector]:
    """Positions [N, 3] that float32 can hold, and the origin that they are relative to."""
    # Doubles may be survey coordinates, which would lose their detail in float32.
    if positions.itemsize < 8 or not len(finite := positions[np.isfinite(positions).all(axis=1)]):
        return positions, (0.0, 0.0, 0.0)
    centre = np.median(finite, axis=0)
    origin = choose_origin(centre, float(np.median(np.linalg.norm(finite - centre, axis=1))))
    return positions - np.array(origin), origin
