"""Launches `kernels/cpu/fuse.cpp`, which only the CPU has."""

from typing import NamedTuple

from torch import Tensor

from splatwise.backends import cpu
from splatwise.backends.intrinsics import Intrinsics

BLOCK = 8  # voxels along each side


class DepthView(NamedTuple):
    viewmat: Tensor  # [4, 4]
    intrinsics: Intrinsics
    depths: Tensor  # [H, W] along the rays: infinite where they meet nothing, NaN if unknown


def fuse_depths(
    view: DepthView, blocks: Tensor, sums: Tensor, weights: Tensor, truncation: float
) -> None:
    """Add to `sums` and `weights` [B, 8, 8, 8]. The view's matrix starts from the voxels' grid."""
    arrays = {"blocks": blocks, "sums": sums, "weights": weights}
    _launch("fuse_depths", view, count=len(blocks), truncation=truncation, **arrays)


def paint_points(
    view: DepthView,
    photo: Tensor,  # [H, W, 3] uint8
    points: Tensor,  # [N, 3]
    normals: Tensor,  # [N, 3]
    sums: Tensor,  # [N, 5]: weighted RGB, the weight, and the photos that show the point
    *,
    tolerance: float,  # between a point and the depth at which it counts as shown
    usual_distance: float,  # from a camera to what it sees
) -> None:
    arrays = {"photo": photo, "points": points, "normals": normals, "sums": sums}
    lengths = {"tolerance": tolerance, "usual_distance": usual_distance}
    _launch("paint_points", view, count=len(points), **arrays, **lengths)


def _launch(kernel: str, view: DepthView, **arguments: object) -> None:
    kernels = cpu.load(cpu.instruction_sets()[0]).launcher
    kernels(kernel, viewmat=view.viewmat, depths=view.depths, **vars(view.intrinsics), **arguments)
