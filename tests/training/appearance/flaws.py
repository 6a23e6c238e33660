"""Copies of a capture whose photos have the flaws of real ones."""

from dataclasses import replace

import numpy as np
from PIL import Image


def flawed(capture, folder, alter):
    """`alter(index, levels)` changes a float copy of each photo, or adds a fourth channel."""
    folder.mkdir(exist_ok=True)
    for index, view in enumerate(capture.views):
        levels = alter(index, view.photo().double().numpy())
        Image.fromarray(levels.round().clip(0, 255).astype(np.uint8)).save(folder / view.name)
    return replace(capture, views=tuple(replace(x, path=folder / x.name) for x in capture.views))


def log_gains(count, exposure=0.3, balance=0.1):
    dice = np.random.default_rng(0)
    logs = exposure * dice.uniform(-1, 1, (count, 1)) + balance * dice.uniform(-1, 1, (count, 3))
    return logs - logs.mean(0)


def places(image):
    """x and y of each pixel, from 0 to 1."""
    height, width = image.shape[:2]
    return np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)


def vignetted(image, corners):
    (height, width), (x, y) = image.shape[:2], places(image)
    squares = (((2 * x - 1) * width) ** 2 + ((2 * y - 1) * height) ** 2) / (width**2 + height**2)
    return image * (1 - (1 - corners) * squares[..., None])


def figure(image, across):
    """Where someone stands, [H, W, 1]: a tenth of the picture."""
    x, y = places(image)
    return np.hypot((x - across) / 0.1, (y - 0.55) / 0.3)[..., None] < 1


def passing(photos, paint):
    """An `alter` by which someone crosses these photos, and `paint(levels)` is how they look."""

    def alter(index, levels):
        if index not in photos:
            return levels
        across = np.interp(index, (photos[0], photos[-1]), (0.2, 0.8))
        return np.where(figure(levels, across), paint(levels), levels)

    return alter


def clothes(levels):
    return np.where(places(levels)[1][..., None] < 0.55, (200, 40, 160), (40, 50, 110))
