"""Finding ground control points in a model, and the sightings that are not of them."""

from collections.abc import Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from pycolmap import Image, Reconstruction

from splatwise.core.similarity import Array

_TOLERANCE = 0.006  # radians: six pixels, at a focal length of a thousand
_LEAST_PARALLAX = 0.02  # radians
_MOST_PAIRS = 300


class ControlPoint(NamedTuple):
    label: str
    place: Sequence[float]  # as surveyed
    # The line of the file, the photo's name, and the pixel as shares of its width and height.
    sightings: Sequence[tuple[int, str, Sequence[float]]]


class Ray(NamedTuple):
    line: int
    image: Image
    pixel: Array
    eye: Array
    direction: Array

    def miss(self, point: Array) -> float:
        """About the angle by which it passes the point."""
        offset = point - self.eye
        return float(np.linalg.norm(offset / np.linalg.norm(offset) - self.direction))


def rays_to(point: ControlPoint, model: Reconstruction) -> list[Ray]:
    """From the photos that are posed."""
    rays = []
    for line, name, share in point.sightings:
        if (image := model.find_image_with_name(name)) and image.has_pose:
            camera = model.camera(image.camera_id)
            pixel = np.multiply(share, [camera.width, camera.height])
            if (ray := camera.cam_ray_from_img(pixel)) is not None:
                direction = image.cam_from_world().rotation.matrix().T @ np.ravel(ray)
                rays.append(Ray(line, image, pixel, np.ravel(image.projection_center()), direction))
    return rays


def triangulate(rays: Sequence[Ray]) -> tuple[Array | None, list[Ray]]:
    """Where the most rays meet, and those that do."""
    meetings = [
        _nearest(pair)
        for pair in islice(combinations(rays, 2), _MOST_PAIRS)
        if np.linalg.norm(np.cross(pair[0].direction, pair[1].direction)) > _LEAST_PARALLAX
    ]
    if not meetings:
        return None, []
    best = min(meetings, key=lambda point: sum(min(ray.miss(point), _TOLERANCE) for ray in rays))
    agreeing = [ray for ray in rays if ray.miss(best) < _TOLERANCE]
    return (_nearest(agreeing), agreeing) if len(agreeing) > 1 else (None, [])


def wide_of(rays: Sequence[Ray], place: Array) -> list[Ray]:
    """Those that cannot be of a point at about that place."""
    return [ray for ray in rays if ray.miss(place) > 3 * _TOLERANCE]


def _nearest(rays: Sequence[Ray]) -> Array:
    across = np.array([np.eye(3) - np.outer(ray.direction, ray.direction) for ray in rays])
    pulls = np.einsum("rij,rj->i", across, [ray.eye for ray in rays])
    return np.asarray(np.linalg.lstsq(across.sum(axis=0), pulls, rcond=None)[0], np.float64)
