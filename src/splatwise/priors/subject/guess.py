"""A first guess at which of the 3D points are the subject's, before the network has looked."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from splatwise.captures import View
from splatwise.captures.strays import eyes_of
from splatwise.core.errors import InputError
from splatwise.priors.subject.silhouettes import Flags, Floats, Silhouette, project

FEWEST_POINTS = 12
POINT_IT_OUT = "point it out with `splatwise masks --photo NAME --box LEFT TOP RIGHT BOTTOM`"
_LEAST_SPREAD = 0.02  # the mean squared sine between the cameras' axes and any one direction
_MOSTLY = 0.6  # of the photos
_PLANES = 300  # RANSAC's trials


def circled(points: Floats, views: Sequence[View]) -> Floats:
    """The clump of points that the cameras aim at, less whatever it stands or hangs on."""
    eyes = eyes_of([view.camera for view in views])
    axes = np.array([view.camera.viewmat[2, :3].tolist() for view in views])
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    focus = np.linalg.lstsq(across.sum(axis=0), np.einsum("vij,vj->i", across, eyes))[0]
    framed = np.mean([project(x, np.vstack([focus, points], dtype="f4"))[1] for x in views], axis=0)
    if np.linalg.eigvalsh(across.mean(axis=0))[0] < _LEAST_SPREAD or framed[0] < _MOSTLY:
        raise InputError(f"the photos do not circle one subject; {POINT_IT_OUT}")
    half_views = [max(x.camera.width, x.camera.height) / 2 / float(x.camera.K[0, 0]) for x in views]
    radius = float(np.median(np.linalg.norm(eyes - focus, axis=1) * half_views))
    points = points[(framed[1:] >= _MOSTLY) & (np.linalg.norm(points - focus, axis=1) < radius)]
    if len(points) < FEWEST_POINTS:
        raise InputError(f"too few 3D points lie where the photos aim; {POINT_IT_OUT}")

    weights = np.exp(-np.square((points - focus) / (radius / 3)).sum(axis=1))
    free = _off_the_support(points, weights, eyes, radius / 50)
    points, weights = points[free], weights[free]
    clumps = _clumps(points, radius / 12)
    central: Floats = points[clumps == np.bincount(clumps, weights).argmax()]
    return central


def pointed_out(points: Floats, silhouette: Silhouette) -> Floats:
    """The nearest sizeable clump of the points on one mask, as the rest are hidden behind it."""
    view, mask, points = silhouette.view, silhouette.mask, points[silhouette.test(points)[1]]
    if np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean() > 0.5:
        raise InputError(
            f"what was pointed out fills the border of {view.name}, as a backdrop does; "
            "choose a photo that shows all of the subject"
        )
    if len(points) < FEWEST_POINTS:
        raise InputError(f"too few 3D points lie on what was pointed out in {view.name}")
    distances = np.linalg.norm(points - eyes_of([view.camera]), axis=1)
    near = float(np.quantile(distances, 0.1))
    width = near * mask.sum() ** 0.5 / float(view.camera.K[0, 0])
    clumps = _clumps(points, width / 5)
    sizes = np.bincount(clumps)
    sizeable = np.flatnonzero(sizes >= sizes.max() / 5)
    nearest = min(sizeable, key=lambda x: distances[clumps == x].min())
    return points.compress(clumps == nearest, axis=0)


def lifted(silhouette: Silhouette, subject: Floats) -> Floats:
    """Points spread over a mask, each as far off as the nearest of the subject's in the photo.

    They speak for its plain parts, which have no points. The lens's distortion is ignored.
    """
    camera, mask = silhouette.view.camera, silhouette.mask
    step = max(1, round((mask.sum() / len(subject)) ** 0.5))
    pixels = (np.argwhere(mask[::step, ::step])[:, ::-1] * step + 0.5).astype(np.float32)
    rotation, eye = np.hsplit(camera.camtoworld[:3].numpy(), [3])
    rays = camera.rays(torch.from_numpy(pixels)).numpy() @ rotation.T
    distances = np.linalg.norm(subject - eye.T, axis=1, keepdims=True)
    nearest = KDTree((subject - eye.T) / distances).query(rays)[1]
    result: Floats = eye.T + rays * distances[nearest]
    return result


def main_clumps(points: Floats) -> Floats:
    """Less the strays, which would stretch a box around them."""
    if len(points) < FEWEST_POINTS:
        return points
    extent = float(np.ptp(np.quantile(points, [0.05, 0.95], axis=0), axis=0).max())
    if not extent:
        return points[:1]
    clumps = _clumps(points, extent / 6)
    return points[np.bincount(clumps)[clumps] > len(points) / 50]


def _off_the_support(
    points: Floats, weights: NDArray[np.float64], eyes: NDArray[np.float64], thickness: float
) -> Flags:
    """The points before the fullest plane that has the cameras and the subject on one side."""
    best, most = np.ones(len(points), bool), len(points) / 10
    for a, b, c in points[np.random.default_rng(0).integers(len(points), size=(_PLANES, 3))]:
        normal = np.cross(b - a, c - a).astype(float)
        facing = np.sign(((eyes - a) * normal).sum(axis=1)).mean()
        if abs(facing) < _MOSTLY:  # as also when the three are in line
            continue
        heights = ((points - a) * normal).sum(axis=1) * np.sign(facing) / np.linalg.norm(normal)
        before, behind = heights > thickness, heights < -thickness
        stands = weights[before].sum() > max(3 * weights[behind].sum(), weights.sum() / 30)
        on, near = (np.count_nonzero(np.abs(heights) <= k * thickness) for k in (1, 3))
        if stands and on > max(most, 2 / 3 * near):  # a slice through the subject has a third
            best, most = before, int(on)
    return best


def _clumps(points: Floats, gap: float) -> NDArray[np.int32]:
    """A label for each point, shared by those that steps of about `gap` connect."""
    voxels, voxel_of = np.unique(np.floor(points / (gap / 3)), axis=0, return_inverse=True)
    pairs = KDTree(voxels).query_pairs(3, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(voxels),) * 2)
    labels: NDArray[np.int32] = connected_components(graph, directed=False)[1][voxel_of.ravel()]
    return labels
