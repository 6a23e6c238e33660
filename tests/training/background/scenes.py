"""The demo's still life in several surroundings, with z up.

Each maps an eye [3] and rays [N, 3] to colours [N, 3], and to the distance of what could have a
seed point [N], or infinity.
"""

import math

import numpy as np
import torch
from PIL import Image

from splatwise import Camera, Capture, View
from splatwise.captures.demo.tracer import first_hit, trace

UP = (0.0, 0.0, 1.0)
BLUE, DUSK = (0.35, 0.55, 0.9), (0.7, 0.45, 0.3)


def plain(color):
    return lambda eye, rays: (np.full_like(rays, color), np.full(len(rays), np.inf))


def clouds(color=BLUE):
    def surroundings(eye, rays):
        x, y, z = rays.T
        cloud = np.sin(11 * x + 2 * np.sin(7 * y)) * np.sin(9 * y + 13 * z)
        return color + (0.1 * cloud - 0.15 * z)[:, None], np.full(len(rays), np.inf)

    return surroundings


def over_ground(sky):
    """A chequered disc of radius 8, and the sky all round it."""

    def surroundings(eye, rays):
        colors, distance = sky(eye, rays)
        along = (-0.1 - eye[2]) / rays[:, 2]
        x, y, _ = (eye + along[:, None] * rays).T
        hit = (along > 0) & (np.hypot(x, y) < 8)
        colors[hit] = (0.25, 0.35, 0.15) + 0.12 * (np.sin(4 * x) * np.sin(4 * y))[hit, None]
        return colors, np.where(hit, along, distance)

    return surroundings


def room(color, shading):
    """The same ground, in a dome of radius 6 that has no seed points."""

    def dome(eye, rays):
        along = np.sqrt((rays @ eye) ** 2 - eye @ eye + 36) - rays @ eye
        x, y, z = (eye + along[:, None] * rays).T
        light = np.sin(x + z) * np.sin(y)
        return color + shading * light[:, None], np.full(len(rays), np.inf)

    return over_ground(dome)


def ring(count=16, heights=(0.5, 1.2)):
    angles = np.linspace(0, math.tau, count, endpoint=False)
    return [
        ((3.7 * math.cos(angle), 3.7 * math.sin(angle), heights[index % 2]), (0, 0, 0.5))
        for index, angle in enumerate(angles)
    ]


def photographed(folder, surroundings, shots=None, size=(96, 72), seeds=100):
    """A capture from `shots`, each an eye and a target, with so many seed points for each."""
    width, height = size
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1) + 0.5
    views, points, colors = [], [], []
    for index, (eye, target) in enumerate(shots or ring()):
        camera = Camera.look_at(eye, target, UP, width=width, height=height, fov=math.radians(40))
        eye, rays = np.float32(eye), (camera.rays(pixels) @ camera.viewmat[:3, :3]).numpy()
        photo, distance = surroundings(eye, rays)
        to_subject = first_hit(eye[:, None], rays.T)[0]
        hit = np.isfinite(to_subject)
        photo[hit], distance[hit] = trace(eye[:, None], rays[hit].T).T, to_subject[hit]
        path = folder / f"{index:02}.png"
        levels = np.rint(255 * photo.clip(0, 1)).astype(np.uint8)
        Image.fromarray(levels.reshape(height, width, 3)).save(path, compress_level=1)
        views.append(View(path.name, path, camera))
        some = np.random.default_rng(index).permutation(np.isfinite(distance).nonzero()[0])[:seeds]
        points.append(eye + distance[some, None] * rays[some])
        colors.append(photo[some])
    points, colors = (torch.tensor(np.concatenate(x)).float() for x in (points, colors))
    return Capture(tuple(views), points, colors, up=UP)
