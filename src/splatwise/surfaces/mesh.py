"""Triangles, and tidying them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from splatwise.core.similarity import Array

Faces = NDArray[np.int64]

_TAUBIN = (0.5, -0.53) * 5  # shares of the way to the mean of a vertex's neighbours
_CRUMB = 0.01  # of the largest piece's faces


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh, as `save_mesh` returns it.

    Attributes:
        vertices: [V, 3] float64.
        faces: [F, 3] indices of vertices, anticlockwise as seen from outside.
    """

    vertices: Array
    faces: Faces


def with_faces(mesh: Mesh, kept: NDArray[np.bool_]) -> Mesh:
    """Those faces, and only the vertices that they use."""
    faces = mesh.faces[kept]
    used = np.zeros(len(mesh.vertices), bool)
    used[faces] = True
    return Mesh(mesh.vertices[used], (used.cumsum() - 1)[faces])


def area_vectors(mesh: Mesh) -> Array:
    """[F, 3]: each face's normal, as long as its area."""
    a, b, c = mesh.vertices[mesh.faces.T]
    return np.asarray(np.cross(b - a, c - a) / 2)


def vertex_normals(mesh: Mesh) -> Array:
    """[V, 3], of unit length even where the faces cancel."""
    sums, areas = np.zeros_like(mesh.vertices), area_vectors(mesh)
    for corner in mesh.faces.T:
        np.add.at(sums, corner, areas)
    sums[~sums.any(axis=1), 2] = 1
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def pieces(mesh: Mesh) -> NDArray[np.int32]:
    """[F]: a number that the faces of one connected piece share."""
    return np.asarray(connected_components(_edges(mesh), directed=False)[1][mesh.faces[:, 0]])


def smoothed(mesh: Mesh) -> Mesh:
    """Without its finest noise, and no smaller for that (Taubin, 1995)."""
    one_way, vertices = _edges(mesh), mesh.vertices
    edges = one_way + one_way.T
    counts = edges @ np.ones((len(vertices), 1))
    for pull in _TAUBIN:
        vertices = vertices + pull * (edges @ vertices / counts - vertices)
    return Mesh(vertices, mesh.faces)


def without_crumbs(mesh: Mesh) -> Mesh:
    sizes = np.bincount(piece := pieces(mesh))
    return with_faces(mesh, (sizes >= _CRUMB * sizes.max(initial=0))[piece])


def without_cavities(mesh: Mesh) -> Mesh:
    """Of a closed mesh. The walls of a cavity enclose a negative volume."""
    cones = (area_vectors(mesh) * mesh.vertices[mesh.faces[:, 0]]).sum(axis=1)
    volumes = np.bincount(piece := pieces(mesh), cones)
    return with_faces(mesh, (volumes > _CRUMB * volumes.max(initial=0))[piece])


def _edges(mesh: Mesh) -> "sparse.csr_array[np.float64, tuple[int, int]]":
    """[V, V]: from each corner of a face to the next."""
    ends = mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()
    return sparse.csr_array((np.ones(len(ends[0])), ends), shape=(len(mesh.vertices),) * 2)
