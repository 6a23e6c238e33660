"""The visual hull: the space that the masks leave for the subject, as voxels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from splatwise.captures import View
from splatwise.captures.strays import eyes_of
from splatwise.priors.subject.silhouettes import (
    Flags,
    Floats,
    Silhouette,
    cells,
    places_in,
    within,
)
from splatwise.priors.subject.window import resampled

_FIRST_SIDE = 40  # voxels along the cube that carving starts from
_REACH = 1.8  # that cube's side over the points' extent, as plain parts of a subject have no points
_AROUND = np.ones((3, 3, 3), bool)


class Carving(NamedTuple):
    dissent: float  # the share of the silhouettes that may miss a voxel
    halvings: int  # of the voxels' side


@dataclass(frozen=True)
class Hull:
    surface: Floats  # [N, 3]: the centres of the outer voxels
    voxel: float  # their side

    @classmethod
    def carve(cls, points: Floats, silhouettes: Sequence[Silhouette], carving: Carving) -> Self:
        """The parts that hold any of the subject's `points`. Each halving redoes the skin."""
        low, high = points.min(axis=0), points.max(axis=0)
        side = _REACH * float((high - low).max())
        corner, voxel = (low + high - side) / 2, side / _FIRST_SIDE

        def centres(voxels: Flags) -> Floats:
            result: Floats = (corner + (np.argwhere(voxels) + 0.5) * voxel).astype(np.float32)
            return result

        def holding_points() -> Flags:
            held = np.zeros_like(solid)
            held[*((points - corner) / voxel).astype(int).T] = True
            return held

        solid = np.ones((_FIRST_SIDE,) * 3, bool)
        solid[solid] = within(centres(solid), silhouettes, carving.dissent)
        for _ in range(carving.halvings):
            # A part that is thinner than a voxel is found again by its points.
            outer = ndimage.binary_dilation(solid | holding_points(), _AROUND)
            skin = _doubled(outer & ~ndimage.binary_erosion(solid, _AROUND))
            solid, voxel = _doubled(solid), voxel / 2
            solid[skin] = within(centres(skin), silhouettes, carving.dissent)
        held = holding_points()
        solid = ndimage.binary_propagation(held, mask=solid | held)
        return cls(centres(solid & ~ndimage.binary_erosion(solid, _AROUND)), voxel)

    def pixels_per_voxel(self, view: View) -> float:
        """At the hull's near side."""
        distances = np.linalg.norm(self.surface[::16] - eyes_of([view.camera]), axis=1)
        near = max(float(np.quantile(distances, 0.1)), self.voxel)
        return max(1.0, float(view.camera.K[0, 0]) * self.voxel / near)

    def draw(self, view: View) -> Flags:
        """Its silhouette, at the camera's size."""
        size, cell = (view.camera.height, view.camera.width), self.pixels_per_voxel(view)
        grid = np.zeros([max(1, round(side / cell)) for side in size], bool)
        grid[cells(places_in(view, self.surface), grid.shape)] = True
        grid = ndimage.binary_erosion(ndimage.binary_dilation(grid), border_value=1)
        return resampled(grid.astype(np.float32), size) > 0.5


def _doubled(voxels: Flags) -> Flags:
    return voxels.repeat(2, 0).repeat(2, 1).repeat(2, 2)
