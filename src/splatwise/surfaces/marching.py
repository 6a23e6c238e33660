"""Marching cubes over a field that is dense only a chunk at a time."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from skimage.measure import marching_cubes

from splatwise.surfaces.mesh import Mesh, with_faces
from splatwise.surfaces.volume import CHUNK, Cell

# A chunk's place, its signed distances, and which of them are known if not all are.
Field = tuple[Cell, NDArray[np.float32], NDArray[np.bool_] | None]

_LEAST = 5e-3  # a distance of zero would put the vertices of several edges at one voxel


def zero_surface(chunks: Iterable[Field]) -> Mesh:
    """In voxels. It ends where the field is unknown."""
    parts = [Mesh(np.empty((0, 3)), np.empty((0, 3), np.int64))]
    for cell, distances, known in chunks:
        distances = np.copysign(np.maximum(abs(distances), _LEAST), distances)
        if not distances.min() < 0 < distances.max():
            continue
        vertices, faces, *_ = marching_cubes(distances, 0)  # type: ignore[no-untyped-call]
        part = Mesh(vertices.astype(np.float64), faces.astype(np.int64))
        if known is not None:
            cubes = part.vertices[part.faces].mean(axis=1).astype(int).clip(max=CHUNK - 1)
            part = with_faces(part, _whole_cubes(known)[*cubes.T])
        parts.append(Mesh(part.vertices + np.multiply(cell, CHUNK), part.faces))
    return _welded(parts)


def _whole_cubes(known: NDArray[np.bool_]) -> NDArray[np.bool_]:
    known = known[1:] & known[:-1]
    known = known[:, 1:] & known[:, :-1]
    return known[:, :, 1:] & known[:, :, :-1]


def _welded(parts: list[Mesh]) -> Mesh:
    """Two chunks find a vertex on their common side from the same numbers, so to the same bits."""
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    vertices = np.concatenate([part.vertices for part in parts])
    faces = np.concatenate([part.faces + x for part, x in zip(parts, starts, strict=False)])
    shared = np.flatnonzero((vertices % CHUNK == 0).any(axis=1))
    _, first, which = np.unique(vertices[shared], axis=0, return_index=True, return_inverse=True)
    names = np.arange(len(vertices))
    names[shared] = shared[first][which.ravel()]
    return with_faces(Mesh(vertices, names[faces]), np.ones(len(faces), bool))
