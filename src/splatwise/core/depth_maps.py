"""Points and normals from the depth maps of pinhole cameras."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from splatwise.core.buffers import new_empty
from splatwise.core.first_order import Gradients, first_order

_NO_SURFACE = 1e-24  # squared length of a cross product that has no direction left in it


def depth_to_points(
    depths: Tensor,  # [..., H, W, 1]
    camtoworlds: Tensor,  # [..., 4, 4]
    Ks: Tensor,  # [..., 3, 3]
    z_depth: bool = True,
) -> Tensor:
    """The world position of each pixel's centre, [..., H, W, 3].

    Depths run along the camera's z axis, or with `z_depth=False` along each pixel's ray.
    """
    depth, poses, Ks = _admit(depths, camtoworlds, Ks)
    rays = _rays(depth, _unprojection(poses, Ks))
    if not z_depth:
        depth = depth * _squared_length(rays).rsqrt()
    points = rays * depth[..., None, :] + _per_row(poses[..., :3, 3:], depth)
    return torch.stack(points.unbind(-2), -1)


def depth_to_normal(
    depths: Tensor,  # [..., H, W, 1]
    camtoworlds: Tensor,  # [..., 4, 4]
    Ks: Tensor,  # [..., 3, 3]
    z_depth: bool = True,
) -> Tensor:
    """Unit world normals facing the camera, [..., H, W, 3], by central differences.

    They are zero on the image's border, and where the four neighbours span no surface.
    """
    depth, poses, Ks = _admit(depths, camtoworlds, Ks)
    if min(depth.shape[-2:]) < 3:
        return pad(depth[..., None][..., :0], (0, 3))  # all border, but still in the graph
    unprojection = _unprojection(poses, Ks)
    if not z_depth:
        depth = depth * _squared_length(_rays(depth, unprojection)).rsqrt()

    # Scaling by the focal lengths keeps the length of a small scene's normals clear of zero.
    focal_area = (Ks[..., 0, 0] * Ks[..., 1, 1]).abs()[..., None, None]
    cofactor = torch.linalg.cross(unprojection.roll(-1, -1), unprojection.roll(-2, -1), dim=-2)
    cofactor = _per_row(cofactor * focal_area, depth[..., 1:-1, :])
    return cast(Tensor, _Normals.apply(depth, cofactor))  # type: ignore[no-untyped-call]


class _Normals(torch.autograd.Function):
    """From depths [..., H, W] and a cofactor matrix for each inner row [..., H - 2, 3, 3].

    A point is U (x z, y z, z) with U the unprojection, and Ua x Ub = cofactor(U) (a x b). So this
    crosses the differences of (x z, y z, z) and never forms points. Touching fresh memory costs
    more than the arithmetic, so each direction works in a few buffers that it reuses.
    """

    @staticmethod
    def forward(ctx: Any, depth: Tensor, cofactor: Tensor) -> Tensor:
        world = _inner_vectors(depth)
        crossed = _cross_differences(depth, scratch=world)
        torch.matmul(cofactor, crossed, out=world)
        xx, yy, zz = torch.mul(world, world, out=crossed).unbind(-2)
        scale = torch.threshold_((xx + yy).add_(zz), _NO_SURFACE, math.inf).rsqrt_()

        normals = new_empty(depth, *depth.shape, 3).zero_()
        for axis in range(3):
            torch.mul(world[..., axis, :], scale, out=normals[..., 1:-1, 1:-1, axis])
        ctx.save_for_backward(depth, cofactor, world, scale)
        return normals

    @staticmethod
    @first_order
    def backward(ctx: Any, saved: Sequence[Tensor], v_normals: Tensor) -> Gradients:
        depth, cofactor, world, scale = saved
        # Through the normalisation: drop the part along the normal, and divide by the length.
        v_world = _inner_vectors(depth).copy_(v_normals[..., 1:-1, 1:-1, :].mT)
        scratch = torch.mul(v_world, world, out=_inner_vectors(depth))
        along = scratch.sum(-2).mul_(scale).mul_(scale)
        v_world.sub_(torch.mul(world, along[..., None, :], out=scratch)).mul_(scale[..., None, :])
        v_cofactor = None
        if ctx.needs_input_grad[1]:
            crossed = _cross_differences(depth, scratch)
            v_cofactor = torch.matmul(v_world, crossed.mT, out=cofactor.new_empty(cofactor.shape))

        v_p, v_q, v_r = torch.matmul(cofactor.mT, v_world, out=scratch).unbind(-2)
        x, y = _pixel_centres(depth)
        v_p -= torch.mul(v_r, x[1:-1], out=along)
        v_q -= torch.mul(v_r, y[1:-1], out=along)
        v_depth = torch.zeros_like(depth)
        above, below, left, right = _neighbours(depth)
        v_above, v_below, v_left, v_right = _neighbours(v_depth)
        total, v_total, v_step = v_world.unbind(-2)
        # A pair's difference is in one product; the other pair's sum is in that product and in r.
        for v_product, (first, second), (v_first, v_second), others, v_others in (
            (v_p, (left, right), (v_left, v_right), (above, below), (v_above, v_below)),
            (v_q, (above, below), (v_above, v_below), (left, right), (v_left, v_right)),
        ):
            torch.add(*others, out=v_step).mul_(v_product)
            v_first -= v_step
            v_second += v_step
            torch.sub(second, first, out=v_total).mul_(v_product)
            v_total -= torch.add(first, second, out=total).mul_(v_r)
            for v_other in v_others:
                v_other += v_total
        return v_depth, v_cofactor


def _cross_differences(depth: Tensor, scratch: Tensor) -> Tensor:
    """(p, q, r) [..., H - 2, 3, W - 2]: the step down in (x z, y z, z), cross the step right."""
    above, below, left, right = _neighbours(depth)
    x, y = _pixel_centres(depth)
    crossed = _inner_vectors(depth)
    (p, q, r), (column, row, spare) = crossed.unbind(-2), scratch.unbind(-2)
    torch.sub(right, left, out=p).mul_(torch.add(above, below, out=column))
    torch.sub(below, above, out=q).mul_(torch.add(left, right, out=row))
    torch.mul(p, -x[1:-1], out=r).sub_(torch.mul(q, y[1:-1], out=spare)).sub_(column.mul_(row))
    return crossed


def _neighbours(planes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Views of what is above, below, left and right of each inner pixel."""
    columns, rows = planes[..., 1:-1], planes[..., 1:-1, :]
    return columns[..., :-2, :], columns[..., 2:, :], rows[..., :-2], rows[..., 2:]


def _inner_vectors(depth: Tensor) -> Tensor:
    *batch, height, width = depth.shape
    return new_empty(depth, *batch, height - 2, 3, width - 2)


def _admit(depths: Tensor, camtoworlds: Tensor, Ks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Depth planes [..., H, W] and their cameras, in float64 if the depths are, else float32."""
    if depths.ndim < 3 or depths.shape[-1] != 1:
        raise ValueError(f"depths has shape {list(depths.shape)}; expected [..., H, W, 1]")
    for name, matrices, size in (("camtoworlds", camtoworlds, 4), ("Ks", Ks, 3)):
        if list(matrices.shape) != (expected := [*depths.shape[:-3], size, size]):
            raise ValueError(f"{name} has shape {list(matrices.shape)}; expected {expected}")
    dtype = torch.promote_types(depths.dtype, torch.float32)
    return depths.squeeze(-1).to(dtype).contiguous(), camtoworlds.to(dtype), Ks.to(dtype)


def _unprojection(camtoworlds: Tensor, Ks: Tensor) -> Tensor:
    """[..., 3, 3] from a pixel (x, y, 1) to its world ray, of unit z in the camera."""
    right, down, forward = camtoworlds[..., :3, :3].unbind(-1)
    per_x, per_y = right / Ks[..., 0, 0, None], down / Ks[..., 1, 1, None]
    corner = forward - per_x * Ks[..., 0, 2, None] - per_y * Ks[..., 1, 2, None]
    return torch.stack([per_x, per_y, corner], -1)


def _rays(depth: Tensor, unprojection: Tensor) -> Tensor:
    """[..., H, 3, W]: with x innermost, every pass runs on whole vectors."""
    x, y = _pixel_centres(depth)
    per_x, per_y, corner = _per_row(unprojection, depth)[..., None].unbind(-2)
    return per_x * x + (per_y * y[..., None] + corner)


def _per_row(matrices: Tensor, planes: Tensor) -> Tensor:
    """[..., H, m, n]. Gradients are then summed row by row, the same at any thread count."""
    return matrices.unsqueeze(-3).expand(*planes.shape[:-1], -1, -1)


def _pixel_centres(depth: Tensor) -> tuple[Tensor, Tensor]:
    """x [W] and y [H, 1]."""
    y, x = (torch.arange(size, device=depth.device).to(depth) + 0.5 for size in depth.shape[-2:])
    return x, y[:, None]


def _squared_length(vectors: Tensor) -> Tensor:
    """[..., H, 3, W] to [..., H, W]."""
    return (vectors * vectors).sum(-2)
