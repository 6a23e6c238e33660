"""gsplat's small helpers."""

import math
import os
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor

from splatwise.core.activations import inverse_log_transform, log_transform
from splatwise.core.depth_maps import depth_to_normal, depth_to_points
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.splats import Splats, rgb_to_sh
from splatwise.formats.ply import write_ply

__all__ = [
    "depth_to_normal",
    "depth_to_points",
    "get_projection_matrix",
    "inverse_log_transform",
    "log_transform",
    "normalized_quat_to_rotmat",
    "save_ply",
]


def save_ply(
    splats: Mapping[str, Tensor] | torch.nn.ParameterDict,
    dir: str | os.PathLike[str],
    colors: Tensor | None = None,
) -> None:
    """Write parameters to the PLY file `dir`, with `colors` [N, 3] in place of their SH if given.

    Deprecated, as it is in gsplat: use `export_splats`.
    """
    warnings.warn("save_ply() is deprecated; use export_splats()", DeprecationWarning, stacklevel=2)
    if colors is None:
        sh0, shN = splats["sh0"], splats["shN"]
    else:
        sh0, shN = rgb_to_sh(colors)[:, None], colors.new_empty(len(colors), 0, 3)
    geometry = splats["means"], splats["quats"], splats["scales"]
    write_ply(dir, Splats(*geometry, splats["opacities"].flatten(), sh0, shN))


def normalized_quat_to_rotmat(quat: Tensor) -> Tensor:
    """Rotations [..., 3, 3] of wxyz quaternions [..., 4] that are taken to have unit length."""
    if quat.shape[-1:] != (4,):
        raise ValueError(f"quat has shape {list(quat.shape)}; expected [..., 4]")
    # R - I is quadratic in the quaternion. Scaling it by the squared length undoes the
    # normalisation, so that the gradient along the quaternion is gsplat's too.
    squared = (quat * quat).sum(-1, keepdim=True)
    identity = torch.eye(3, dtype=quat.dtype, device=quat.device)
    return identity + squared[..., None] * (quat_to_rotmat(quat.where(squared != 0, 1)) - identity)


def get_projection_matrix(
    znear: float, zfar: float, fovX: float, fovY: float, device: torch.device | str = "cuda"
) -> Tensor:
    """The [4, 4] clip matrix of a centred camera facing +z: depth is 0 at `znear`, 1 at `zfar`.

    Fields of view are in radians. Without a GPU, the default device means the CPU.
    """
    if device == "cuda" and not torch.cuda.is_available():
        device = "cpu"
    depth = zfar / (zfar - znear)
    rows = [
        [1 / math.tan(fovX / 2), 0, 0, 0],
        [0, 1 / math.tan(fovY / 2), 0, 0],
        [0, 0, depth, -znear * depth],
        [0, 0, 1, 0],
    ]
    return torch.tensor(rows, device=device)
