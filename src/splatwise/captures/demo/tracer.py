"""A ray tracer with no noise: soft shadows and occlusion come from distances, not from samples."""

import numpy as np

from splatwise.captures.demo.scene import PROPS, TABLE
from splatwise.captures.demo.shapes import Array, dot, smoothstep, unit, vector

_SHAPES = (TABLE, *PROPS)
_KEY, _KEY_COLOR = unit(vector(0.2, -0.75, 0.75)), vector(1.55, 1.38, 1.14)
_FILL, _FILL_COLOR = unit(vector(-0.6, 0.7, 0.45)), vector(0.2, 0.26, 0.36)
_SKY, _GROUND = vector(0.22, 0.26, 0.33), vector(0.22, 0.21, 0.18)
_PENUMBRA = 0.13  # the key light's angular radius
_LIFT = 1e-3  # keeps a reflected ray off the surface that it leaves


def first_hit(start: Array, rays: Array) -> tuple[Array, Array]:
    """For each unit ray, the distance to the scene and the shape there; inf and -1 for a miss."""
    nearest = np.full(rays.shape[1], np.inf, np.float32)
    which = np.full(rays.shape[1], -1, np.int8)
    with np.errstate(invalid="ignore", divide="ignore"):  # a miss takes the root of a negative
        for index, shape in enumerate(_SHAPES):
            distance = shape.hit(start - shape.centre, rays)
            closer = np.flatnonzero((distance > 0) & (distance < nearest))
            nearest[closer], which[closer] = distance[closer], index
    return nearest, which


def trace(start: Array, rays: Array) -> Array:
    """[3, N] display colours, 0 to 1, on black."""
    light = _radiance(start, rays, reflected=False)
    compressed = light / (1 + light**3) ** (1 / 3)  # rolls highlights off, and spares mid-tones
    display: Array = compressed ** (1 / 2.2)
    return display


def _radiance(start: Array, rays: Array, reflected: bool) -> Array:
    distance, which = first_hit(start, rays)
    light = _studio(rays) if reflected else np.zeros_like(rays)
    # Sorted by shape, each shape's hits are one slice.
    hits = np.argsort(which, kind="stable")[np.count_nonzero(which < 0) :]
    if not len(hits):
        return light
    bounds = np.searchsorted(which[hits], np.arange(len(_SHAPES) + 1))
    spans = [slice(*bounds[index : index + 2]) for index in range(len(_SHAPES))]
    rays = rays.take(hits, axis=1)
    p = np.broadcast_to(start, light.shape).take(hits, axis=1) + distance[hits] * rays

    normal, albedo = np.empty_like(p), np.empty_like(p)
    gloss, metal = np.empty_like(p[0]), np.empty(len(hits), bool)
    for shape, span in zip(_SHAPES, spans, strict=True):
        local = p[:, span] - shape.centre
        normal[:, span], albedo[:, span] = shape.normal(local), shape.paint(local / shape.half_size)
        gloss[span], metal[span] = shape.gloss, shape.metal

    sunlit, openness = _visibility(p, normal, spans[1:])
    ambient = _GROUND + (_SKY - _GROUND) * (0.5 + 0.5 * normal[2])
    ambient += _FILL_COLOR * np.maximum(dot(normal, _FILL), 0)
    color = albedo * (_KEY_COLOR * (sunlit * np.maximum(dot(normal, _KEY), 0)) + ambient * openness)

    facing = -dot(rays, normal)
    mirrored = rays + 2 * facing * normal
    fresnel = 0.05 + 0.3 * np.square(np.square(1 - facing))
    color += gloss * fresnel * openness * _studio(mirrored, sunlit)
    if not reflected and metal.any():
        seen = _radiance((p + _LIFT * normal)[:, metal], mirrored[:, metal], reflected=True)
        color[:, metal] = 0.25 * color[:, metal] + 0.75 * albedo[:, metal] * seen
    light[:, hits] = color
    return light


def _studio(rays: Array, sunlit: Array | float = 1.0) -> Array:
    """What a mirror shows of the room: two round soft boxes under a dim ceiling."""
    key, fill = dot(rays, _KEY), dot(rays, _FILL)
    key = sunlit * (18 * smoothstep(0.965, 0.995, key) + smoothstep(0.5, 1, key))
    fill = 16 * smoothstep(0.96, 1, fill)
    light: Array = _KEY_COLOR * key + _FILL_COLOR * fill + _SKY * smoothstep(-0.3, 1, rays[2])
    return light


def _visibility(p: Array, normal: Array, own: list[slice]) -> tuple[Array, Array]:
    """The shares of the key light and of the room that reach each point, from 0 to 1."""
    clearance = np.full_like(p[0], np.inf)  # the angle by which the key light clears every prop
    # The table hides the room from what faces it, the more so the nearer it is.
    openness = 1 - 0.5 * (0.5 - 0.5 * normal[2]) * smoothstep(0.25, 0, p[2]) * (p[2] > 0)
    for shape, span in zip(PROPS, own, strict=True):
        local = p - shape.centre
        along = shape.closest_pass(local, _KEY)
        angle = shape.distance(local + along * _KEY) / np.maximum(along, 1e-6)
        angle[along <= 0] = angle[span] = np.inf  # a convex shape casts no shadow on itself
        np.minimum(clearance, angle, out=clearance)

        # The solid angle of a ball of the prop's size, weighted by the cosine.
        size = float(shape.half_size.min())
        cosine = np.maximum(-dot(normal, local), 0) / np.sqrt(dot(local, local))
        hidden = np.sqrt(cosine) * np.square(size / (size + np.maximum(shape.distance(local), 0)))
        hidden[span] = 0
        openness *= 1 - 0.9 * hidden
    return smoothstep(-_PENUMBRA, _PENUMBRA, clearance), openness
