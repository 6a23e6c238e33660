"""gsplat's small helpers."""

import os
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor

from splatwise.core.activations import inverse_log_transform, log_transform
from splatwise.core.depth_maps import depth_to_normal, depth_to_points
from splatwise.core.geometry import get_projection_matrix, normalized_quat_to_rotmat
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
