"""Solids that a ray meets in closed form. Vectors are columns, [3, N] float32, and z is up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Paint = Callable[[Array], Array]  # a position within the shape, -1 to 1 on each axis -> linear RGB

_BEVEL = 0.014


def vector(x: float, y: float, z: float) -> Array:
    return np.array([[x], [y], [z]], np.float32)


def dot(a: Array, b: Array) -> Array:
    product: Array = a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
    return product


def unit(a: Array) -> Array:
    direction: Array = a / np.sqrt(dot(a, a) + 1e-20)
    return direction


def smoothstep(low: float, high: float, x: Array) -> Array:
    t = np.clip((x - low) / (high - low), 0, 1)
    eased: Array = t * t * (3 - 2 * t)
    return eased


@dataclass(frozen=True, eq=False)
class Ball:
    """A sphere. Its methods take positions relative to `centre`."""

    centre: Array
    radius: float
    paint: Paint
    gloss: float = 1.0
    metal: bool = False

    @property
    def half_size(self) -> Array:
        return vector(self.radius, self.radius, self.radius)

    def hit(self, start: Array, ray: Array) -> Array:
        """How far along each unit `ray` it enters; NaN or negative for a miss."""
        nearest = -dot(start, ray)
        distance: Array = nearest - np.sqrt(nearest**2 - (dot(start, start) - self.radius**2))
        return distance

    def normal(self, p: Array) -> Array:
        return unit(p)

    def distance(self, p: Array) -> Array:
        """To the surface; negative inside."""
        distance: Array = np.sqrt(dot(p, p)) - self.radius
        return distance

    def closest_pass(self, start: Array, ray: Array) -> Array:
        """How far along `ray` it comes nearest."""
        return -dot(start, ray)


@dataclass(frozen=True, eq=False)
class Drum:
    """An upright cylinder, with `Ball`'s methods."""

    centre: Array
    radius: float
    half_height: float
    paint: Paint
    gloss: float = 0.5
    metal: bool = False

    @property
    def half_size(self) -> Array:
        return vector(self.radius, self.radius, self.half_height)

    def hit(self, start: Array, ray: Array) -> Array:
        # The ray is inside where it is both within the endless tube and between the two caps.
        slope = ray[0] ** 2 + ray[1] ** 2
        nearest = -(start[0] * ray[0] + start[1] * ray[1]) / slope
        chord = np.sqrt(nearest**2 - (start[0] ** 2 + start[1] ** 2 - self.radius**2) / slope)
        level, depth = -start[2] / ray[2], self.half_height / np.abs(ray[2])
        enter = np.maximum(nearest - chord, level - depth)
        return np.where(enter < np.minimum(nearest + chord, level + depth), enter, -1)

    def normal(self, p: Array) -> Array:
        # Shaded as if bevelled, so that the edges catch the light.
        across = np.sqrt(p[0] ** 2 + p[1] ** 2 + 1e-12)
        side = np.maximum(across - self.radius + _BEVEL, 0) / across
        cap = np.maximum(np.abs(p[2]) - self.half_height + _BEVEL, 0)
        return unit(np.stack([p[0] * side, p[1] * side, np.copysign(cap, p[2])]))

    def distance(self, p: Array) -> Array:
        across = np.sqrt(p[0] ** 2 + p[1] ** 2)
        distance: Array = np.maximum(across - self.radius, np.abs(p[2]) - self.half_height)
        return distance

    def closest_pass(self, start: Array, ray: Array) -> Array:
        # Past the axis, or sooner if the ray would by then have risen clear of the top.
        axis = -(start[0] * ray[0] + start[1] * ray[1]) / (ray[0] ** 2 + ray[1] ** 2)
        top = (self.half_height - start[2]) / ray[2]
        pass_at: Array = np.minimum(axis, top - 0.15 * np.minimum(top, self.half_height))
        return pass_at


Shape = Ball | Drum
