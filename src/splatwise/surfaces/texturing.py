"""A UV atlas for a mesh, and its texture."""

from typing import NamedTuple

import numpy as np
import torch
import xatlas
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy.ndimage import distance_transform_edt
from torch.nn.functional import normalize

from splatwise.core.similarity import Array
from splatwise.surfaces.mesh import Faces, Mesh, area_vectors, vertex_normals, with_faces
from splatwise.surfaces.painting import painted
from splatwise.surfaces.scan import Scan

_MOST_TEXELS = 6_000_000  # on the surface; with the gaps between its charts, about 4096 x 4096
_GUTTER = 2  # texels round each chart, for filtering
_PART = 4000  # faces; xatlas is far slower on more at once
_TEXELS_AT_ONCE = 1 << 20


class Texture(NamedTuple):
    """A vertex on a seam has a copy in each chart."""

    sources: NDArray[np.int64]  # [U]: the mesh's vertex that each is a copy of
    uvs: Array  # [U, 2], from 0 to 1, with v upwards
    faces: Faces  # [F, 3], of the copies
    image: Image.Image


def textured(scan: Scan, mesh: Mesh, slack: float) -> Texture:
    area = np.linalg.norm(area_vectors(mesh), axis=1).sum()
    sources, places, faces, size = _unwrapped(mesh, max(scan.pixel, (area / _MOST_TEXELS) ** 0.5))
    owners = _owners(places[faces], size)
    rows, columns = np.nonzero(owners >= 0)

    values = np.hstack([mesh.vertices, vertex_normals(mesh)])[sources]
    table = torch.empty(2, len(rows), 3)
    for start in range(0, len(rows), _TEXELS_AT_ONCE):
        y, x = (along[start : start + _TEXELS_AT_ONCE] for along in (rows, columns))
        corners = faces[owners[y, x]]
        shares = _barycentric(places[corners], np.column_stack([x, y]).astype(float) + 0.5)
        mixed = torch.from_numpy(np.einsum("nk,nkc->nc", shares, values[corners]))
        table[:, start : start + len(x)] = mixed.view(-1, 2, 3).transpose(0, 1)
    colors = painted(scan, table[0], normalize(table[1]), slack)

    image = np.empty((*owners.shape, 3), np.uint8)
    image[:] = colors.mean(axis=0)  # which a distant view's filtering mixes in
    image[rows, columns] = colors
    return Texture(sources, places / size, faces, Image.fromarray(image[::-1]))


def _unwrapped(mesh: Mesh, texel: float) -> tuple[NDArray[np.int64], Array, Faces, tuple[int, int]]:
    """As in `Texture`, but with places in texels; and the atlas's width and height."""
    atlas, used = xatlas.Atlas(), []
    for ids in _parts(mesh.vertices[mesh.faces].mean(axis=1), np.arange(len(mesh.faces))):
        part = with_faces(Mesh(mesh.vertices, mesh.faces[ids]), np.ones(len(ids), bool))
        used.append(np.unique(mesh.faces[ids]))
        in_texels = (part.vertices - part.vertices[0]) / texel
        atlas.add_mesh(in_texels.astype(np.float32), part.faces.astype(np.uint32))
    packing = xatlas.PackOptions()
    packing.texels_per_unit, packing.padding, packing.blockAlign = 1, _GUTTER - 1, True
    atlas.generate(pack_options=packing)

    copies, faces, uvs = zip(*map(atlas.get_mesh, range(len(used))), strict=True)
    starts = np.cumsum([0, *map(len, copies)])
    size = atlas.width, atlas.height
    return (
        np.concatenate([ids[own] for ids, own in zip(used, copies, strict=True)]),
        np.concatenate(uvs, dtype=np.float64) * size,
        np.concatenate([own + start for own, start in zip(faces, starts, strict=False)]),
        size,
    )


def _parts(centres: Array, ids: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Compact sets of faces, by halving along the longest side."""
    if len(ids) <= _PART:
        return [ids]
    own = centres[ids]
    ordered = ids[np.argsort(own[:, np.ptp(own, axis=0).argmax()], kind="stable")]
    return [part for half in np.array_split(ordered, 2) for part in _parts(centres, half)]


def _owners(triangles: Array, size: tuple[int, int]) -> NDArray[np.int32]:
    """[H, W]: the face that each texel lies in or beside, or -1."""
    picture = Image.new("I", size, -1)
    draw = ImageDraw.Draw(picture)
    for face, corners in enumerate(triangles.reshape(-1, 6).tolist()):
        draw.polygon(corners, fill=face)
    owners = np.asarray(picture)
    gaps, (rows, columns) = distance_transform_edt(owners < 0, return_indices=True)
    return np.where(gaps <= _GUTTER, owners[rows, columns], -1)


def _barycentric(triangles: Array, points: Array) -> Array:
    """[N, 3], of `points` [N, 2] in `triangles` [N, 3, 2]. They may lie a little outside."""
    x, y = np.moveaxis(triangles - points[:, None], -1, 0)
    areas = np.roll(x, -1, 1) * np.roll(y, 1, 1) - np.roll(y, -1, 1) * np.roll(x, 1, 1)
    totals = areas.sum(axis=1, keepdims=True)
    shares = (areas / np.where(totals == 0, np.inf, totals)).clip(min=-0.5) + 1e-9
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
