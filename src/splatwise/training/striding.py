"""Learning from every n-th pixel of a photo, in each direction.

A shrunk photo is a blurred one, and what fits it is wrong at full size. These pixels are the
photo's own, and are drawn just as at full size, so L1's gradient is right on average, for a
fraction of the blends.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from splatwise.core.camera import Camera


def strided(camera: Camera, pixels: Tensor, stride: int, turn: int) -> tuple[Camera, Tensor]:
    """A view of `pixels` [H, W, C] uint8, and its camera. stride² turns take each pixel once.

    The photo may have been resized from the camera's own size.
    """
    height, width, _ = pixels.shape
    if stride == 1:
        return camera.resized(width, height), pixels
    # Diagonally, so that successive turns share neither rows nor columns.
    left, top = turn % stride, (turn + turn // stride) % stride
    picked = pixels[top::stride, left::stride]

    K = camera.K.tolist()
    for row, zoom, first in (K[0], width / camera.width, left), (K[1], height / camera.height, top):
        shift = stride / 2 - 0.5 - first  # a pixel's centre is at +0.5
        row[:] = row[0] * zoom / stride, row[1] * zoom / stride, (row[2] * zoom + shift) / stride
    height, width, _ = picked.shape
    matrix = torch.from_numpy(np.array(K, np.float32))
    return replace(camera, K=matrix, width=width, height=height), picked
