"""Fewer faces, by collapsing the edges that change the shape least."""

import fast_simplification
import manifold3d
import numpy as np

from splatwise.core.errors import InputError
from splatwise.surfaces.mesh import Mesh, vertex_normals, with_faces, without_cavities

_FIRST_TOLERANCE = 0.05  # voxels
_NUDGE = 0.01  # likewise
_MOST_CHANGE = 0.25  # of a solid's volume


def decimated(mesh: Mesh, faces: int, *, closed: bool) -> Mesh:
    """Of a mesh in voxels. One that is `closed` stays so, and stays a manifold."""
    if len(mesh.faces) <= faces:
        return mesh
    if closed:
        return _unpinched(without_cavities(_as_solid(mesh, faces)))
    vertices, kept = fast_simplification.simplify(mesh.vertices, mesh.faces, target_count=faces)
    return _without_doubles(Mesh(vertices, kept.astype(np.int64)))


def _as_solid(mesh: Mesh, faces: int) -> Mesh:
    solid = manifold3d.Manifold(manifold3d.Mesh64(mesh.vertices, mesh.faces.astype(np.uint64)))
    tolerance, volume = _FIRST_TOLERANCE, solid.volume()
    while solid.num_tri() > faces:
        solid = solid.simplify(tolerance)
        tolerance *= min(max(solid.num_tri() / faces, 1.1), 2)
    if abs(solid.volume() - volume) > _MOST_CHANGE * volume:
        raise InputError(f"{faces:,} faces are too few to keep this shape closed: allow more")
    result = solid.to_mesh64()
    return Mesh(np.array(result.vert_properties), np.array(result.tri_verts, np.int64))


def _unpinched(mesh: Mesh) -> Mesh:
    """STL has no indices, so its readers would join two vertices that lie in one place."""
    places = mesh.vertices.round(3)
    _, which, counts = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    doubled = counts[which.ravel(), None] > 1
    return Mesh(mesh.vertices - _NUDGE * doubled * vertex_normals(mesh), mesh.faces)


def _without_doubles(mesh: Mesh) -> Mesh:
    """A fold that collapses leaves two faces on the same three vertices."""
    corners = np.sort(mesh.faces, axis=1)
    _, which, counts = np.unique(corners, axis=0, return_inverse=True, return_counts=True)
    return with_faces(mesh, counts[which.ravel()] == 1)
