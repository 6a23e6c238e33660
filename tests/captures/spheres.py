"""Equirectangular photos of the demo scene in a mottled room, from over its table."""

import numpy as np
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from splatwise.captures.colmap import ColmapCamera, ColmapImage, Model, write_model
from splatwise.captures.demo.tracer import first_hit, trace

_LEVEL = Rotation.from_euler("x", -90, degrees=True)  # the scene has z up
_HALF_SIDES = np.array([3, 2.5, 2])  # of the room
_NOISE = np.random.default_rng(0).uniform(-1, 1, (3, 32, 32, 32))


def sphere_rays(width):
    """[width / 2, width, 3]: x is right, y down, and z through the middle of the picture."""
    latitude, longitude = (np.mgrid[: width // 2, :width] + 0.5) * 2 * np.pi / width
    latitude, longitude = latitude - np.pi / 2, longitude - np.pi
    x, z = np.cos(latitude) * [np.sin(longitude), np.cos(longitude)]
    return np.dstack([x, np.sin(latitude), z])


def hover(count):
    """Camera-to-world rotations and positions: round the globe, nearly level, facing any way."""
    bearings = 2 * np.pi * np.arange(count) / count
    eyes = np.column_stack([np.cos(bearings), np.sin(bearings), 0.8 + 0.1 * np.sin(7 * bearings)])
    turns = np.random.default_rng(0).uniform(-1, 1, (count, 3)) * [180, 4, 4]
    return Rotation.from_euler("ZXY", turns, degrees=True) * _LEVEL, 0.75 * eyes


def surfaces(eye, rays):
    """Where rays [N, 3] end, and which of them end on a wall."""
    distance, which = first_hit(np.float32(eye)[:, None], rays.T.astype(np.float32, "C"))
    to_wall = 1 / (rays / (np.copysign(_HALF_SIDES, rays) - eye)).max(axis=1)
    return eye + np.minimum(distance, to_wall)[:, None] * rays, which < 0


def traced(eye, rays, samples):
    """uint8 [H, W, 3], for rays [samples * H, samples * W, 3] in the scene."""
    height, width, _ = rays.shape
    rays = rays.reshape(-1, 3)
    colors = trace(np.float32(eye)[:, None], rays.T.astype(np.float32, "C"))
    places, on_wall = surfaces(eye, rays)
    coarse, fine, tint = (
        map_coordinates(noise, cells * places[on_wall].T, order=1, mode="grid-wrap")
        for noise, cells in zip(_NOISE, (3.1, 7.3, 0.9), strict=True)
    )
    colors[:, on_wall] = 0.5 + 0.2 * coarse + 0.15 * fine + np.outer([0.15, 0, -0.15], tint)
    colors = colors.T.reshape(height // samples, samples, width // samples, samples, 3)
    return np.rint(255 * colors.mean(axis=(1, 3))).astype(np.uint8)


def save_spheres(root, count, width, *, samples=1):
    """A COLMAP capture with the true poses, and points on the scene's surfaces."""
    (root / "images").mkdir(parents=True)
    images, points, colors = [], [], []
    for index, (rotation, eye) in enumerate(zip(*hover(count), strict=True)):
        rays = sphere_rays(samples * width) @ rotation.as_matrix().T
        photo, name = traced(eye, rays, samples), f"{index:02}.png"
        Image.fromarray(photo).save(root / "images" / name, compress_level=1)
        quat, translation = np.roll(rotation.inv().as_quat(), 1), -rotation.inv().apply(eye)
        images.append(ColmapImage(name, 1, tuple(quat), tuple(translation)))

        step = width // 32
        probes = rays[:: samples * step, :: samples * step].reshape(-1, 3)
        points.append(surfaces(eye, probes)[0])
        colors.append(photo[::step, ::step].reshape(-1, 3))
    camera = ColmapCamera("EQUIRECTANGULAR", width, width // 2, (width, width // 2))
    model = Model({1: camera}, images, np.concatenate(points), np.concatenate(colors))
    write_model(root / "sparse/0", model)
    return root
