"""Trimming a model and putting it in its place: what `splatwise convert` can do on the way."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from splatwise.captures import Camera, Capture
from splatwise.core.errors import InputError
from splatwise.core.ranges import check_range
from splatwise.core.splats import Splats, Vector, moved, vector, with_sh_degree
from splatwise.editing.default_path import views_around
from splatwise.editing.filters import Filters, Trimmer
from splatwise.editing.keyframes import viewpoint_of
from splatwise.editing.poses import unit
from splatwise.editing.reduction import pruned, refitted

_UP = (0.0, -1.0, 0.0)  # what viewers take for up in a PLY file


@dataclass(frozen=True)
class Edits(Filters):
    """The filters, and then these in order. The first three only change what the model records."""

    antialiased: bool = False
    up: Vector | None = None
    view: tuple[float, ...] | None = None  # eye, target, and degrees across the shorter side
    sh_degree: int | None = None
    max_gaussians: int | None = None
    fine_tune: bool = False
    upright: bool = False
    rotate: Vector | None = None  # degrees about x, then y, then z
    scale: float | None = None
    move: Vector | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            # A box may be open on some sides.
            numbers = np.array(value or 0, np.float64)
            if (np.isnan(numbers) if name == "box" else ~np.isfinite(numbers)).any():
                raise InputError(f"{name} must be finite, not {value}")
        if self.sphere and self.sphere[3] <= 0:
            raise InputError(f"the sphere's radius must be above 0, not {self.sphere[3]}")
        if not 0 <= (self.min_opacity or 0) <= 1:
            raise InputError(f"min_opacity must be from 0 to 1, not {self.min_opacity}")
        if self.scale is not None and not 1e-12 <= self.scale <= 1e12:
            raise InputError(f"scale must be from 1e-12 to 1e12, not {self.scale}")
        for name in ("max_radius", "max_gap"):
            if (length := getattr(self, name)) is not None and length <= 0:
                raise InputError(f"{name} must be above 0, not {length}")
        check_range("min_photos", self.min_photos, 1)
        check_range("max_gaussians", self.max_gaussians, 1)
        if self.box_turn and not (self.box and np.isfinite(self.box).all()):
            raise InputError("box_turn needs a box with six finite numbers")
        if self.fine_tune and self.max_gaussians is None:
            raise InputError("fine_tune has no effect without max_gaussians")
        if self.up and not 1e-12 < np.linalg.norm(self.up) < 1e12:
            raise InputError(f"up must be a direction, not {self.up}")

    @property
    def uses_capture(self) -> bool:
        return self.min_photos is not None or self.max_gaussians is not None

    def flags(self) -> list[str]:
        """Those of `splatwise convert` that ask for these edits, with every digit."""
        words = []
        for name, value in vars(self).items():
            if value is not None and value is not False:
                numbers = np.array(() if value is True else value, float).ravel()
                words.append(f"--{name.replace('_', '-')}")
                words += [np.format_float_positional(x, trim="-") for x in numbers]
        return words


def edit(
    splats: Splats, edits: Edits, capture: Capture | None = None
) -> tuple[Splats, dict[str, int]]:
    """The edited model, and how many Gaussians were dropped for each reason.

    The capture is in the model's frame.
    """
    if edits.sh_degree not in (None, *range(splats.sh_degree + 1)):
        raise InputError(
            f"sh_degree must be from 0 to the model's {splats.sh_degree}, not {edits.sh_degree}"
        )
    splats = restaged(splats, edits)
    matrix = matrix_of(splats, edits)
    splats, dropped = _trimmed(splats, edits, capture)
    if dropped and not edits.view and _looks_past(splats):
        splats = replace(splats, staging=replace(splats.staging, view=None))
    if edits.sh_degree is not None:
        splats = with_sh_degree(splats, edits.sh_degree)
    if edits.max_gaussians and (excess := len(splats) - edits.max_gaussians) > 0:
        reduced = refitted if edits.fine_tune else pruned
        splats = reduced(splats, edits.max_gaussians, *_judges(splats, capture))
        dropped["that matter least"] = excess
    if (matrix != np.eye(3)).any():
        splats = splats.transformed(matrix)
    return (moved(splats, edits.move) if edits.move else splats), dropped


def restaged(splats: Splats, edits: Edits) -> Splats:
    """With the up, the opening view and the antialiasing that the edits give it."""
    if edits.antialiased and splats.flat:
        raise InputError("a 2DGS model cannot be antialiased")
    staging = replace(
        splats.staging,
        up=vector(unit(np.array(edits.up))) if edits.up else splats.staging.up,
        view=viewpoint_of(edits.view, splats.origin) if edits.view else splats.staging.view,
        antialiased=edits.antialiased or splats.staging.antialiased,
    )
    return replace(splats, staging=staging)


def matrix_of(splats: Splats, edits: Edits) -> np.ndarray:
    """[3, 3]: how the edits turn and scale the world."""
    turn = Rotation.from_euler("xyz", edits.rotate or (0, 0, 0), degrees=True)
    if edits.upright:
        if (up := restaged(splats, edits).staging.up) is None:
            raise InputError("this model does not record which way is up: name that with --up")
        turn *= Rotation.align_vectors([_UP], [up])[0]  # by the shortest way
    return turn.as_matrix().round(15) * (edits.scale or 1)


def _trimmed(
    splats: Splats, filters: Filters, capture: Capture | None
) -> tuple[Splats, dict[str, int]]:
    dropped, kept = {}, None
    for (_, before), (reason, kept) in pairwise(Trimmer(splats, capture).stages(filters)):
        dropped[reason] = int(before.sum() - kept.sum())
        if before.any() and not kept.any():
            raise InputError(
                f"nothing would be left: all {dropped[reason]:,} Gaussians are {reason}"
            )
    return splats if kept is None else splats[kept], dropped


def _looks_past(splats: Splats) -> bool:
    """Whether the opening view is of something that has been cropped away."""
    if not (view := splats.staging.view) or not len(splats):
        return False
    low, high = (x.numpy(force=True) for x in splats.means.aminmax(dim=0))
    return math.dist(view.target, (low + high) / 2) > math.dist(low, high)


def _judges(splats: Splats, capture: Capture | None) -> tuple[list[Camera], float]:
    """The views by which Gaussians are judged, and the scene's scale."""
    if capture is None:
        return views_around(splats)
    return [view.camera for view in capture.train_views or capture.views], capture.scale
