"""From a scan to triangles: where the surface lies, how finely to sample it, and its fusion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.cpu.fusion import BLOCK
from splatwise.core.errors import InputError
from splatwise.core.placement import levelled
from splatwise.core.progress import each
from splatwise.core.similarity import Array, Similarity
from splatwise.surfaces.closing import Filler
from splatwise.surfaces.decimation import decimated
from splatwise.surfaces.marching import zero_surface
from splatwise.surfaces.mesh import Mesh, smoothed, with_faces, without_cavities, without_crumbs
from splatwise.surfaces.scan import Scan
from splatwise.surfaces.volume import Volume, blocks_near

_VOXEL = 1.5  # pixels, at the usual distance
_FINEST_VOXEL, _COARSEST_VOXEL = 0.25, 5  # likewise: if asked for, and for roughness
_ROUGH = 2  # a voxel, in roughnesses
_USUAL_BLOCKS, _MOST_BLOCKS = 50_000, 250_000  # 4 kB each
_VIEWS = 2  # that must agree on a surface


@dataclass(frozen=True)
class MeshSettings:
    box: Sequence[float] | None  # two opposite corners, in the world
    voxel_size: float | None
    faces: int
    watertight: bool


def mesh_of(scan: Scan, settings: MeshSettings) -> Mesh:
    """Relative to the scan's origin."""
    if settings.voxel_size and settings.voxel_size < (finest := _FINEST_VOXEL * scan.pixel):
        raise InputError(
            f"voxel_size must be at least {finest:.2g}, a quarter of a pixel of the photos"
        )
    if settings.voxel_size and settings.voxel_size > scan.distance:
        raise InputError(
            f"voxel_size must be under {scan.distance:.2g}, the usual distance to the photos"
        )
    box = None if settings.box is None else _Box(settings.box, scan.origin)
    views = min(_VIEWS, len(scan.views))
    volume = _volume(scan, _samples(scan, box), settings.voxel_size, views)
    _fuse(scan, volume, "Fusing")

    chunks = ((cell, volume.chunk(cell)) for cell in volume.chunks())
    mesh = zero_surface((cell, x.distances, x.weights > views - 1) for cell, x in chunks)
    if box:
        beyond = box.distance(volume.grid(mesh.vertices))
        mesh = with_faces(mesh, beyond[mesh.faces].max(axis=1) < 0)
    mesh = without_crumbs(_checked(mesh))
    if settings.watertight:
        mesh = _closed(scan, volume, mesh, box)
    mesh = decimated(smoothed(mesh), settings.faces, closed=settings.watertight)
    return Mesh(volume.grid(mesh.vertices), mesh.faces)


class _Box:
    def __init__(self, corners: Sequence[float], origin: Sequence[float]) -> None:
        self._low, self._high = np.sort(np.reshape(corners, (2, 3)), axis=0) - origin

    def distance(self, points: Array) -> Array:
        """Past its nearest side; negative inside."""
        return np.asarray(np.maximum(self._low - points, points - self._high).max(axis=-1))


def _samples(scan: Scan, box: _Box | None) -> list[Tensor]:
    if box is None:
        return scan.samples()
    return [x[torch.from_numpy(box.distance(x.numpy()) < 0)] for x in scan.samples(np.inf)]


def _fuse(scan: Scan, volume: Volume, label: str) -> None:
    longest = scan.side(2 * scan.pixel / volume.grid.scale)  # two pixels to a voxel are enough
    for view in each(label, scan.views):
        volume.fuse(scan.depth_view(view, longest))


def _usual_voxel(scan: Scan) -> float:
    """Finer than the model's own roughness, the surface would come out pitted."""
    return min(max(_ROUGH * scan.roughness(), _VOXEL * scan.pixel), _COARSEST_VOXEL * scan.pixel)


def _volume(scan: Scan, samples: list[Tensor], voxel_size: float | None, views: int) -> Volume:
    """On an upright grid, so that a closed mesh has a level base."""
    axes, voxel = levelled(scan.up).rotation.T, voxel_size or _usual_voxel(scan)
    upright = [points @ torch.from_numpy(axes).float() for points in samples]
    while True:
        blocks = blocks_near([points / voxel for points in upright], views)
        if voxel_size or len(blocks) <= _USUAL_BLOCKS:
            break
        voxel *= 1.05 * (len(blocks) / _USUAL_BLOCKS) ** 0.5
    if len(blocks) > _MOST_BLOCKS:
        raise InputError(
            f"a voxel_size of {voxel:g} needs {len(blocks) * BLOCK**3:,} voxels, and the limit is "
            f"{_MOST_BLOCKS * BLOCK**3:,}: take a larger one, or a smaller box"
        )
    return Volume(Similarity(voxel, axes, np.zeros(3)), blocks)


def _closed(scan: Scan, volume: Volume, open_: Mesh, box: _Box | None) -> Mesh:
    filler = Filler(volume, open_.vertices.min(axis=0) - 0.3, open_.vertices.max(axis=0) + 0.3)
    _fuse(scan, filler.coarse, "Closing")
    grid = volume.grid
    outside = (lambda voxels: box.distance(grid(voxels)) / grid.scale) if box else None
    return _checked(without_cavities(zero_surface(filler.chunks(outside))))


def _checked(mesh: Mesh) -> Mesh:
    if not len(mesh.faces):
        raise InputError(
            "the photos agree on no surface there: check any box, voxel_size and masks"
        )
    return mesh
