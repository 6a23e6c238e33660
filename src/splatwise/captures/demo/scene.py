"""A still life: a globe, glazed balls and a stacking toy on an inlaid round table of radius 1."""

import math

import numpy as np

from splatwise.captures.demo.shapes import (
    Array,
    Ball,
    Drum,
    Paint,
    Shape,
    dot,
    smoothstep,
    unit,
    vector,
)


def _linear(srgb: str) -> Array:
    return vector(*((channel / 255) ** 2.2 for channel in bytes.fromhex(srgb)))


_IVORY, _SAND, _SAFFRON, _CORAL = map(_linear, ("f4ecdc", "e3c79a", "f2b134", "e4573d"))
_MINT, _TEAL, _NAVY, _BRASS = map(_linear, ("8fd0c0", "14868f", "1c3557", "f0c470"))
_WALNUT, _OAK = map(_linear, ("5a3624", "a06c42"))


def _mix(a: Array, b: Array, amount: Array) -> Array:
    blend: Array = a + (b - a) * amount.astype(np.float32)
    return blend


def _noise(p: Array, octaves: int) -> Array:
    """About -1 to 1: sine waves, each finer than the last and bent by those before it."""
    total: Array = np.zeros_like(p[0])
    for k in range(octaves):
        heading = unit(vector(math.cos(2.4 * k), math.sin(2.4 * k), math.cos(1.7 * k + 1)))
        total += 0.6 * 0.76**k * np.sin(1.42**k * dot(heading, p) + 1.6 * total + 2 * k)
    return total


def _tilted(p: Array, angle: float) -> Array:
    cos, sin = math.cos(angle), math.sin(angle)
    return np.stack([cos * p[0] - sin * p[2], p[1], sin * p[0] + cos * p[2]])


def _plain(color: Array) -> Paint:
    return lambda p: np.broadcast_to(color, p.shape)


def _table(p: Array) -> Array:
    radius, angle = np.hypot(p[0], p[1]), np.arctan2(p[1], p[0])
    veins = _noise(3 * p * vector(1, 1, 0), 7)
    color = _mix(_IVORY, _SAND, 0.25 + 0.25 * veins)
    # Two opposed families of spirals cross in diamonds, as on a Roman floor.
    twist = 9 * np.log(radius + 1e-6)
    diamonds = np.sin(10 * angle + twist) * np.sin(10 * angle - twist) > 0
    color = _mix(color, _mix(_TEAL, _MINT, smoothstep(0.1, 1.1, radius + 0.1 * veins)), diamonds)
    color = _mix(color, _NAVY, radius > 0.8)
    studs = np.hypot(radius - 0.85, np.arcsin(np.sin(24 * angle)) * 0.85 / 24) < 0.018
    color = _mix(color, _SAFFRON, studs | (np.abs(radius - 0.8) < 0.008))
    grain = 0.35 + 0.2 * np.sin(170 * radius + 7 * p[2] + 4 * veins) + 0.15 * veins
    color = _mix(color, _mix(_WALNUT, _OAK, grain), radius > 0.9)
    return _mix(color, _BRASS, np.abs(radius - 0.9) < 0.006)


def _globe(p: Array) -> Array:
    """Tinted by height in steps, like an atlas."""
    shallows = _mix(_TEAL, _MINT, np.array(0.35))
    deeps = _mix(_NAVY, _TEAL, np.array(0.3))
    tints = np.hstack([_NAVY, deeps, _TEAL, shallows, _IVORY, _SAND, _SAFFRON, _CORAL])
    height = _noise(2.6 * _tilted(p, 0.41) * vector(-1, -1, 1) + vector(2, 1, 0.5), 8)
    return tints[:, np.digitize(height, (-0.75, -0.35, -0.05, 0.12, 0.3, 0.5, 0.85))]


def _fluted(p: Array) -> Array:
    groove = smoothstep(-0.2, 1, np.sin(16 * np.arctan2(p[1], p[0]))) * (np.abs(p[2]) < 0.85)
    return _mix(_IVORY, 0.5 * _SAND, groove)


def _beach_ball(p: Array) -> Array:
    p = _tilted(p, -0.7)
    panel = np.floor(np.arctan2(p[1], p[0]) * 5 / math.pi).astype(int)
    dyes = np.hstack([_CORAL, _SAFFRON, _TEAL, _CORAL, _NAVY])
    return _mix(dyes[:, panel // 2 % 5], _IVORY, (panel % 2 == 1) | (np.abs(p[2]) > 0.97))


def _agate(p: Array) -> Array:
    layer = 7 * _tilted(p, 0.5)[2] + 1.6 * _noise(2.5 * p, 6)
    color = _mix(_CORAL, _SAFFRON, 0.5 + 0.5 * np.sin(0.7 * layer))
    return _mix(color, _IVORY, smoothstep(0.3, 0.9, np.sin(2 * layer)))


def _dotted(ground: Array, dots: Array) -> Paint:
    """A dot at each of an icosahedron's twelve corners."""

    def paint(p: Array) -> Array:
        p = np.abs(_tilted(p, 0.3))
        return _mix(ground, dots, (0.526 * p + 0.851 * np.roll(p, 1, axis=0)).max(axis=0) > 0.955)

    return paint


def _chevrons(p: Array) -> Array:
    zigzag = np.arcsin(np.sin(7 * np.arctan2(p[1], p[0])))
    return _mix(_NAVY, _IVORY, (np.sin(7 * p[2] + 1.2 * zigzag) > 0.2) & (np.abs(p[2]) < 0.97))


def _at(bearing: float, distance: float, height: float) -> Array:
    """A place on the table. The bearing is in degrees, anticlockwise from the first camera."""
    angle = math.radians(bearing)
    return vector(distance * math.cos(angle), distance * math.sin(angle), height)


TABLE = Drum(vector(0, 0, -0.045), 1.0, 0.045, _table, gloss=0.06)
PROPS: tuple[Shape, ...] = (
    Drum(vector(0, 0, 0.02), 0.23, 0.02, _plain(_NAVY)),
    Drum(vector(0, 0, 0.14), 0.15, 0.1, _fluted, gloss=0.2),
    Drum(vector(0, 0, 0.255), 0.19, 0.02, _plain(_BRASS), gloss=1.0),
    Ball(vector(0, 0, 0.565), 0.31, _globe),
    Ball(_at(-58, 0.6, 0.19), 0.19, _beach_ball),
    Ball(_at(18, 0.6, 0.135), 0.135, _plain(_BRASS), metal=True),
    *(
        Drum(_at(78, 0.62, 0.035 + 0.07 * tier), 0.19 - 0.036 * tier, 0.035, _plain(color), 1.0)
        for tier, color in enumerate((_CORAL, _SAFFRON, _IVORY, _TEAL))
    ),
    Ball(_at(78, 0.62, 0.345), 0.07, _plain(_CORAL)),
    Ball(_at(150, 0.58, 0.17), 0.17, _dotted(_CORAL, _IVORY)),
    Drum(_at(-128, 0.62, 0.11), 0.12, 0.11, _chevrons),
    Ball(_at(-128, 0.62, 0.36), 0.14, _agate),
    Ball(_at(-16, 0.72, 0.07), 0.07, _dotted(_NAVY, _IVORY)),
    Ball(_at(44, 0.74, 0.055), 0.055, _plain(_CORAL)),
    Ball(_at(-172, 0.7, 0.075), 0.075, _plain(_SAFFRON)),
)
