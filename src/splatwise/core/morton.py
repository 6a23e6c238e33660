"""Orders in which neighbours in space tend to be neighbours in memory."""

import math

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
    axes = points.detach().T.to(torch.float64, memory_format=torch.contiguous_format)  # [D, N]
    axes = axes - axes.amin(1, keepdim=True)
    # A power of two as the cube's side keeps a grid of whole numbers aligned with the curve.
    _, side_exponent = math.frexp(axes.max())
    cells = axes.mul_(math.ldexp(1, bits - side_exponent)).long()

    # Each pass moves the upper half of every run of bits apart from the lower.
    for run in (16, 8, 4, 2, 1):
        kept = sum(1 << bit // run * run * dimensions + bit % run for bit in range(bits))
        cells.bitwise_or_(cells << run * (dimensions - 1)).bitwise_and_(kept)
    codes = cells[0]
    for axis in range(1, dimensions):
        codes |= cells[axis] << axis
    return codes.argsort(stable=True)
