"""The two small CUDA packages that go with Inria's rasterizer: `simple_knn` and `fused_ssim`."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splatwise.ops.checks import ArgumentChecker, one_of
from splatwise.ops.losses import inner_ssim, ssim

_NEIGHBOURS = 3


def distCUDA2(points: Tensor) -> Tensor:
    """[N]: the mean squared distance from each of `points` [N, 3] to its three nearest others."""
    places = ArgumentChecker("points", points).floats("points", points, ("N", 3)).numpy(force=True)
    if len(places) < 2:
        return points.new_zeros(len(places))
    ranks = [*range(2, min(_NEIGHBOURS + 1, len(places)) + 1)]
    distances, _ = KDTree(places).query(places, ranks, workers=torch.get_num_threads())
    return points.new_tensor(np.square(distances).mean(axis=1))


def fused_ssim(img1: Tensor, img2: Tensor, padding: str = "same", train: bool = True) -> Tensor:
    """The mean SSIM of images [B, C, H, W]. "valid" leaves out the 5 pixels along each edge.

    Only `img1` takes a gradient, and only with `train`.
    """
    one_of("padding", padding, ("same", "valid"))
    image, target = (
        (img1 if train else img1.detach()).movedim(-3, -1),
        img2.detach().movedim(-3, -1),
    )
    return (ssim if padding == "same" else inner_ssim)(image, target)
