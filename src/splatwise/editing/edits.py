"""Trimming a model and putting it in its place: what `splatwise convert` can do on the way."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from splatwise.core.activations import sigmoid
from splatwise.core.background import background
from splatwise.core.errors import InputError
from splatwise.core.morton import morton_order
from splatwise.core.splats import Splats, Vector, moved, with_sh_degree

_UP = (0.0, -1.0, 0.0)  # what viewers take for up in a PLY file
_NEIGHBOURS = 8
_LONELINESS = 4  # how many times further off a stray's neighbours are than theirs
_PLACES_AT_ONCE = 1 << 16
_HASH = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)  # odd


@dataclass(frozen=True)
class Edits:
    """Done in this order. Places are in the world, that is with the model's origin added."""

    drop_background: bool = False
    box: tuple[float, float, float, float, float, float] | None = None  # two opposite corners
    sphere: tuple[float, float, float, float] | None = None  # centre and radius
    min_opacity: float | None = None
    drop_strays: bool = False
    sh_degree: int | None = None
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


def edit(splats: Splats, edits: Edits) -> tuple[Splats, dict[str, int]]:
    """The edited model, and how many Gaussians were dropped for each reason."""
    if edits.sh_degree not in (None, *range(splats.sh_degree + 1)):
        raise InputError(
            f"sh_degree must be from 0 to the model's {splats.sh_degree}, not {edits.sh_degree}"
        )
    matrix = _matrix(splats, edits)
    splats, dropped = _trimmed(splats, edits)
    if edits.sh_degree is not None:
        splats = with_sh_degree(splats, edits.sh_degree)
    if (matrix != np.eye(3)).any():
        splats = splats.transformed(matrix)
    return (moved(splats, edits.move) if edits.move else splats), dropped


def strays(splats: Splats) -> Tensor:
    """[N] mask of the Gaussians that float alone.

    Each is judged by its own neighbours, as a background is rightly sparser than its subject.
    """
    places, place_of = _distinct(splats.means)
    if len(places) <= _NEIGHBOURS:
        return torch.zeros(len(splats), dtype=torch.bool)
    tree = KDTree(places, balanced_tree=False)
    gaps = np.empty(len(places), np.float32)
    neighbours = np.empty((len(places), _NEIGHBOURS), np.int32)
    for start in range(0, len(places), _PLACES_AT_ONCE):
        rows = slice(start, start + _PLACES_AT_ONCE)
        found = tree.query(places[rows], _NEIGHBOURS + 1, workers=torch.get_num_threads())
        gaps[rows], neighbours[rows] = np.asarray(found[0])[:, -1], np.asarray(found[1])[:, 1:]
    lonely = gaps > _LONELINESS * np.median(gaps[neighbours], axis=1)
    # One that is large enough to reach its neighbours is part of their surface.
    reach = 3 * splats.log_scales.amax(dim=1).exp().numpy()
    return torch.from_numpy(lonely[place_of] & (gaps[place_of] > reach))


def _distinct(points: Tensor) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The distinct places [P, 3], and which of them each point is at [N].

    They are in Morton order, so that each search finds the tree's nodes in the cache from the last.
    """
    # Sorting by a hash puts equal points side by side, far sooner than comparing rows would.
    words = (points.float() + 0.0).numpy().view(np.uint32).astype(np.uint64)  # no negative zeros
    order = np.argsort(words @ _HASH)
    ordered = points.numpy()[order]
    is_first = np.ones(len(points), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    places = ordered[is_first]
    along_curve = morton_order(torch.from_numpy(places)).numpy()
    rank, place_of = np.empty_like(along_curve), np.empty_like(order)
    rank[along_curve] = np.arange(len(places))
    place_of[order] = rank[is_first.cumsum() - 1]
    return places[along_curve], place_of


def _trimmed(splats: Splats, edits: Edits) -> tuple[Splats, dict[str, int]]:
    dropped = {}

    def keep(kept: Tensor, reason: str) -> None:
        nonlocal splats
        dropped[reason] = len(splats) - int(kept.sum())
        if len(splats) and not kept.any():
            raise InputError(f"nothing would be left: all {len(splats):,} Gaussians are {reason}")
        splats = splats[kept]

    if edits.drop_background:
        keep(~background(splats), "in the background")
    origin = torch.tensor(splats.origin, dtype=torch.float64)
    if edits.box:
        low, high = (origin.new_tensor(edits.box).view(2, 3) - origin).aminmax(dim=0)
        keep(((low <= splats.means) & (splats.means <= high)).all(dim=1), "outside the box")
    if edits.sphere:
        offsets = splats.means - (origin.new_tensor(edits.sphere[:3]) - origin)
        keep(offsets.norm(dim=1) <= edits.sphere[3], "outside the sphere")
    if edits.min_opacity is not None:
        keep(sigmoid(splats.opacity_logits) >= edits.min_opacity, "faint")
    if edits.drop_strays:
        keep(~strays(splats), "stray")
    return splats, dropped


def _matrix(splats: Splats, edits: Edits) -> np.ndarray:
    turn = Rotation.from_euler("xyz", edits.rotate or (0, 0, 0), degrees=True)
    if edits.upright:
        if splats.staging.up is None:
            raise InputError("this model does not record which way is up: turn it with --rotate")
        turn *= Rotation.align_vectors([_UP], [splats.staging.up])[0]  # by the shortest way
    return turn.as_matrix().round(15) * (edits.scale or 1)
