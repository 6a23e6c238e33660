"""Which of a model's Gaussians to drop: by place, opacity and size, and as strays or fog."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from splatwise.captures import Capture
from splatwise.core.activations import sigmoid
from splatwise.core.background import background
from splatwise.core.errors import InputError
from splatwise.core.morton import morton_order
from splatwise.core.splats import Splats, Vector
from splatwise.editing.reduction import photos_showing

_NEIGHBOURS = 8
_LONELINESS = 4  # how many times further off a stray's neighbours are than theirs
_PLACES_AT_ONCE = 1 << 16
_HASH = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)  # odd
_CELLS = 1 << 20  # along each side of the grid on which pieces are found


@dataclass(frozen=True)
class Filters:
    """Applied in this order. Places are in the world, that is with the model's origin added."""

    drop_background: bool = False
    min_photos: int | None = None
    box: tuple[float, float, float, float, float, float] | None = None  # two opposite corners
    box_turn: Vector | None = None  # degrees about x, y and z through its centre
    sphere: tuple[float, float, float, float] | None = None  # centre and radius
    min_opacity: float | None = None
    max_radius: float | None = None
    drop_strays: bool = False
    max_gap: float | None = None


class Trimmer:
    """Keeps what it has worked out of the whole model, so that filters can be tried quickly."""

    def __init__(self, splats: Splats, capture: Capture | None = None) -> None:
        """The capture is in the model's frame."""
        self._splats, self._capture = splats, capture
        self._last: tuple[list[object], Tensor] | None = None

    def kept(self, filters: Filters) -> Tensor:
        """[N] mask."""
        settings = [getattr(filters, name) for name in Filters.__annotations__]
        if self._last is None or self._last[0] != settings:
            *_, (_, kept) = self.stages(filters)
            self._last = settings, kept
        return self._last[1]

    def stages(self, filters: Filters) -> Iterator[tuple[str, Tensor]]:
        """The mask of all, and then what is left after each filter, with its reason."""
        splats = self._splats
        yield "", (kept := torch.ones(len(splats), dtype=torch.bool))
        if filters.drop_background:
            yield "in the background", (kept := kept & ~self._background)
        if filters.min_photos is not None:
            yield "shown by too few photos", (kept := kept & (self._photos >= filters.min_photos))
        if filters.box:
            yield "outside the box", (kept := kept & _in_box(splats, filters))
        if filters.sphere:
            centre = torch.from_numpy(np.subtract(filters.sphere[:3], splats.origin))
            inside = (splats.means - centre).norm(dim=1) <= filters.sphere[3]
            yield "outside the sphere", (kept := kept & inside)
        if filters.min_opacity is not None:
            yield "faint", (kept := kept & (sigmoid(splats.opacity_logits) >= filters.min_opacity))
        if filters.max_radius is not None:
            yield "large", (kept := kept & (splats.log_scales.amax(1).exp() <= filters.max_radius))
        if filters.drop_strays:
            yield "stray", (kept := kept.masked_scatter(kept, ~strays(splats[kept])))
        if filters.max_gap is not None and kept.any():
            yield "detached", kept.masked_scatter(kept, connected(splats[kept], filters.max_gap))

    @cached_property
    def _background(self) -> Tensor:
        return background(self._splats)

    @cached_property
    def _photos(self) -> Tensor:
        if (capture := self._capture) is None:
            raise InputError("min_photos needs the capture")
        cameras = [view.camera for view in capture.train_views or capture.views]
        return photos_showing(self._splats, cameras, capture.scale)


def connected(splats: Splats, gap: float) -> Tensor:
    """[N] mask of the piece with the most opacity, of cells of side `gap` that touch."""
    offsets = (splats.means.double() - splats.means.median(0).values).numpy() / gap
    strides = np.array([_CELLS**2, _CELLS, 1])
    places = np.floor(offsets + _CELLS // 2).clip(1, _CELLS - 2).astype(np.int64)
    cells, cell_of = np.unique(places @ strides, return_inverse=True)
    links = []
    for step in (x for x in np.dot([*product((-1, 0, 1), repeat=3)], strides) if x > 0):
        found = np.searchsorted(cells, cells + step).clip(max=len(cells) - 1)
        links.append(np.stack([np.arange(len(cells)), found])[:, cells[found] == cells + step])
    first, second = np.hstack(links)
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(len(cells),) * 2)
    pieces = connected_components(graph, directed=False)[1][cell_of]
    weights = np.bincount(pieces, sigmoid(splats.opacity_logits).numpy())
    return torch.from_numpy(pieces == weights.argmax())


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


def _in_box(splats: Splats, filters: Filters) -> Tensor:
    corners = torch.tensor(filters.box, dtype=torch.float64).view(2, 3)
    low, high = (corners - corners.new_tensor(splats.origin)).aminmax(dim=0)
    means = splats.means
    if filters.box_turn:
        axes = Rotation.from_euler("xyz", filters.box_turn, degrees=True).as_matrix()
        means = (means - (low + high) / 2) @ torch.from_numpy(axes) + (low + high) / 2
    return ((low <= means) & (means <= high)).all(dim=1)
