"""Orders in which neighbours in space tend to be neighbours in memory."""

import numpy as np
import torch
from torch import Tensor


def morton_order(points: Tensor) -> Tensor:
    """The permutation [N] that puts finite points [N, 2 or 3] on a Z curve, ties by index.

    Cells are cubes, so runs of the order stay compact in a wide, flat scene. There are at least
    two million to a side, so a few distant strays do not crowd the rest into one.
    """
    count, dimensions = points.shape
    if count == 0:
        return points.new_empty(0, dtype=torch.int64)
    bits = 63 // dimensions
    axes = points.detach().cpu().double().numpy().T.copy()  # [D, N]
    axes -= axes.min(axis=1, keepdims=True)
    # A power of two as the cube's side keeps a grid of whole numbers aligned with the curve.
    _, side_exponent = np.frexp(axes.max())
    cells = np.ldexp(axes, bits - side_exponent).astype(np.int64)

    byte = np.arange(256, dtype=np.int64)
    spread = np.sum([(byte >> bit & 1) << (bit * dimensions) for bit in range(8)], axis=0)
    codes = np.zeros(count, np.int64)
    for axis, cell in enumerate(cells):
        for shift in range(0, bits, 8):
            codes |= spread[cell >> shift & 255] << (shift * dimensions + axis)
    return torch.from_numpy(codes).to(points.device).argsort(stable=True)
