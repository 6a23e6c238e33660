"""Photos of a mottled room, through any of COLMAP's lenses, from known places."""

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

_NOISE = np.random.default_rng(0).uniform(-1, 1, (3, 32, 32, 32))
_HALF_SIDES = np.array([3, 1.5, 3])


def walk(count):
    """Camera-to-world rotations and positions, along an arc that faces one corner."""
    turns = np.linspace(15, 75, count)
    angles = np.column_stack([turns, -15 + 5 * np.sin(turns), 2 * np.cos(turns)])
    rotations = Rotation.from_euler("YXZ", angles, degrees=True)
    return rotations, rotations.apply([0, 0, -2.5]) + np.array([1.5, 0.3, 1.5])


def photograph(camera, rotation, eye):
    """uint8 [H, W, 3], for a `pycolmap.Camera`."""
    pixels = np.mgrid[: camera.height, : camera.width][::-1].reshape(2, -1).T + 0.5
    rays = rotation.apply(np.column_stack([camera.cam_from_img(pixels), np.ones(len(pixels))]))
    reach = ((np.sign(rays) * _HALF_SIDES - eye) / rays).min(axis=1)
    hits = (eye + reach[:, None] * rays).T

    def mottle(channel, cells):
        return map_coordinates(_NOISE[channel], cells * hits, order=1, mode="grid-wrap")

    shade = 128 + 70 * mottle(0, 4.3) + 60 * mottle(1, 10.1)
    colors = shade[:, None] + np.outer(mottle(2, 1.1), [50, 0, -50])
    return colors.clip(0, 255).astype(np.uint8).reshape(camera.height, camera.width, 3)
