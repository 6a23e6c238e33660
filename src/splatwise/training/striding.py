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

    K = camera.K.numpy() * np.array([[width / camera.width], [height / camera.height], [1]])
    K[:2, 2] += stride / 2 - 0.5 - np.array([left, top])  # a pixel's centre is at +0.5
    K[:2] /= stride
    height, width, _ = picked.shape
    return replace(camera, K=torch.from_numpy(K).float(), width=width, height=height), picked
