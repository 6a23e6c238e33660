"""Small pieces of geometry in PyTorch that several layers need."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def quat_to_rotmat(quats: Tensor) -> Tensor:
    """Rotations [..., 3, 3] of wxyz quaternions of any length; NaN for a zero quaternion."""
    w, x, y, z = (quats / quats.norm(dim=-1, keepdim=True)).unbind(-1)
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    ]
    return torch.stack(entries, -1).view(*quats.shape[:-1], 3, 3)


def combine(axes: Sequence[Tensor], vectors: Tensor) -> Tensor:
    """The three axes [..., 3], weighted by the vectors' coordinates.

    That is a matrix product, but one whose rounding follows neither the threads nor autocast.
    """
    x, y, z = torch.split(vectors, 1, -1)
    return axes[0] * x + axes[1] * y + axes[2] * z


def rotate(axis_angles: Tensor, vectors: Tensor) -> Tensor:
    """Turn vectors [..., 3] by Rodrigues' formula, in a form that is smooth at zero."""
    half_turns = (axis_angles.square().sum(-1, keepdim=True) + 1e-12).sqrt() / torch.pi
    axis_angles, vectors = torch.broadcast_tensors(axis_angles, vectors)
    across = axis_angles.cross(vectors, -1)
    versine = (half_turns / 2).sinc().square() / 2
    return vectors + half_turns.sinc() * across + versine * axis_angles.cross(across, -1)


def rotmat_to_axis_angle(rotations: Tensor) -> Tensor:
    """For turns of less than 180 degrees."""
    skew = (rotations - rotations.mT)[..., [2, 0, 1], [1, 2, 0]] / 2
    sine = (skew.square().sum(-1, keepdim=True) + 1e-14).sqrt()
    cosine = (rotations.diagonal(dim1=-2, dim2=-1).sum(-1, keepdim=True) - 1) / 2
    return skew * sine.atan2(cosine) / sine


def upright_axes(forward: Tensor, up: Tensor) -> Tensor:
    """[3, 3] whose columns are right, down and `forward`, with right level."""
    forward = forward / forward.norm()
    right = forward.cross(up / up.norm(), 0)
    if right.norm() < 1e-6:  # looking straight down, as from a drone, any right is level
        right = forward.cross(torch.eye(3).to(forward)[forward.abs().argmin()], 0)
    right = right / right.norm()
    return torch.stack([right, forward.cross(right, 0), forward], 1)


def inverse_poses(viewmats: Tensor) -> Tensor:
    # In float64, which autocast leaves alone.
    inverse: Tensor = torch.linalg.inv_ex(viewmats.double()).inverse
    return inverse.to(viewmats.dtype)


def eyes_of(viewmats: Tensor) -> Tensor:
    """Where the cameras [..., 4, 4] are, [..., 3]."""
    return inverse_poses(viewmats)[..., :3, 3].contiguous()


def upper_triangle(matrices: Tensor) -> Tensor:
    return matrices.flatten(-2)[..., [0, 1, 2, 4, 5, 8]]


def symmetric(triangles: Tensor) -> Tensor:
    return triangles[..., [0, 1, 2, 1, 3, 4, 2, 4, 5]].view(*triangles.shape[:-1], 3, 3)


@torch.no_grad()
def tile_boxes(means2d: Tensor, radii: Tensor, tile_size: int, across: int, down: int) -> Tensor:
    """The tiles under each splat's box as left, top, right, bottom (exclusive), [M, 4] int64."""
    centres, reach = means2d / tile_size, radii.to(means2d.dtype) / tile_size
    boxes = torch.cat([(centres - reach).floor(), (centres + reach).ceil()], -1)
    boxes = boxes.clamp(min=0).minimum(boxes.new_tensor([across, down, across, down]))
    drawn = ((radii > 0) & means2d.isfinite()).all(-1, keepdim=True)
    return boxes.where(drawn, 0).long()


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
