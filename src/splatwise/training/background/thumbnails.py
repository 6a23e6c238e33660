"""Some of the photos, small, each with the pixels that may be sky."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.ndimage import binary_erosion, distance_transform_edt, label, morphological_gradient
from torch import Tensor

from splatwise.captures import Camera, View
from splatwise.core.camera import lens_of, within_reach
from splatwise.core.lens_tables import LensKind
from splatwise.training.appearance.matting import Matting
from splatwise.training.appearance.response import Responses

_MOST_VIEWS, _MOST_POINTS = 48, 20_000
_SIDE = 96  # pixels, the longer
_MARGIN = 3  # pixels round a seed point that its surface is taken to cover
_LEAST_BARE = 0.03  # of a photo, for it to be worth decoding
_SMOOTH = 0.08  # the range of each channel over 3 x 3 pixels
_LEAST_SURE, _MOST_SEEDED = 0.25, 0.03  # of a region's pixels


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Its tensors have a row for each pixel."""

    camera: Camera
    colors: Tensor  # [H * W, 3], from 0 to 1
    seeded: Tensor  # [H * W], whether a seed point lands on it
    counted: Tensor  # [H * W], whether it is part of the picture, and not masked
    free: Tensor  # [H * W], whether it may be sky: at first, if no seed point is near

    def colors_at(self, points: Tensor) -> Tensor:
        """[N, 3] for points [N, 3]; NaN for those that are not on a `free` pixel."""
        index, seen = pixels_of(self.camera, points)
        return self.colors[index].where((seen & self.free[index])[:, None], math.nan)

    def rays(self) -> Tensor:
        """[H * W, 3], unit, in the world."""
        camera = self.camera
        pixels = torch.cartesian_prod(torch.arange(camera.height), torch.arange(camera.width))
        return camera.rays(pixels.flip(1) + 0.5) @ camera.viewmat[:3, :3]

    def grown_from(self, sure: Tensor) -> "Thumbnail":
        """With those smooth regions `free` that have many `sure` [H * W] pixels.

        Smoothness ends a pixel short of any outline. A region with seed points all over it is a
        floor or a wall, and one that does not reach the picture's edge is part of the subject.
        """
        shape = self.camera.height, self.camera.width
        counted = self.counted.view(shape).numpy()
        contrast = morphological_gradient(self.colors.view(*shape, 3).numpy(), (3, 3, 1)).max(-1)
        regions = label((contrast < _SMOOTH) & counted)[0].ravel()
        rim = ~binary_erosion(counted, iterations=_MARGIN).ravel()
        area, sures, seeds, rims = (np.bincount(regions, x) for x in (None, sure, self.seeded, rim))
        chosen = (sures > _LEAST_SURE * area) & (seeds < _MOST_SEEDED * area) & (rims > 0)
        return replace(self, free=torch.from_numpy(chosen[regions] & (regions > 0)))


def pixels_of(camera: Camera, points: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's pixel in row-major order, or 0, and whether it is in sight; both [N]."""
    if lens_of(camera)[0] is LensKind.PINHOLE:  # several times as fast as `project`
        x, y, z = points.T.contiguous()
        matrix = (camera.K @ camera.viewmat[:3]).tolist()
        u, v, depth = ((a * x).add_(b * y).add_(c * z).add_(d) for a, b, c, d in matrix)
        u, v = u.div_(depth), v.div_(depth)
    else:
        pixels, depth = camera.project(points)
        u, v = pixels.T
    seen = (depth > 0) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
    return (v.int() * camera.width + u.int()) * seen, seen


def thumbnails_of(
    views: Sequence[View], points: Tensor, matting: Matting, responses: Responses | None
) -> list[Thumbnail]:
    """Of photos that the points leave partly bare. Empty if the photos are cut out already."""
    points = points[:: len(points) // _MOST_POINTS + 1]
    # Unlike a stride, this does not fall in with the cameras of a rig or the faces of a panorama.
    chosen = np.sort(np.random.default_rng(0).permutation(len(views))[:_MOST_VIEWS])
    thumbnails = []
    for number in chosen.tolist():
        small = _shrunk(views[number])
        camera = small.camera
        index, seen = pixels_of(camera, points)
        seeded = np.zeros((camera.height, camera.width), bool)
        seeded.flat[index[seen].numpy()] = True
        bare = distance_transform_edt(~seeded) > _MARGIN if seen.any() else ~seeded
        if bare.mean() < _LEAST_BARE:
            continue
        photo = responses.evened(number, small.pixels()) if responses else small.pixels()
        pixels = matting.matted(views[number], photo)
        counted = (pixels[..., 3:] == 255).all(-1)
        if not (counted.all() or matting.ignores_masked):
            return []
        if camera.fisheye:
            counted &= within_reach(camera)[..., 0]
        planes = pixels[..., :3] / np.float32(255), seeded, counted, bare & counted
        thumbnails.append(Thumbnail(camera, *(torch.from_numpy(x).flatten(0, 1) for x in planes)))
    return thumbnails


def _shrunk(view: View) -> View:
    width, height = view.camera.width, view.camera.height
    factor = min(_SIDE / max(width, height), 1)
    return view.resized(math.ceil(factor * width), math.ceil(factor * height))
