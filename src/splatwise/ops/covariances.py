"""The steps of projection one by one. They are a few PyTorch calls on every back end."""

import torch
from torch import Tensor

from splatwise.core.camera_models import CameraModel
from splatwise.core.geometry import quat_to_rotmat, upper_triangle
from splatwise.core.lens_tables import LensKind
from splatwise.ops.checks import ArgumentChecker
from splatwise.ops.rig import Cameras


def quat_scale_to_covar_preci(
    quats: Tensor,  # [..., 4]
    scales: Tensor,  # [..., 3]
    compute_covar: bool = True,
    compute_preci: bool = True,
    triu: bool = False,
) -> tuple[Tensor | None, Tensor | None]:
    """Covariances and their inverses, [..., 3, 3], or with `triu` upper triangles [..., 6]."""
    checker = ArgumentChecker("quats", quats)
    rotations = quat_to_rotmat(checker.floats("quats", quats, (*quats.shape[:-1], 4)))
    scales = checker.floats("scales", scales, (*quats.shape[:-1], 3))[..., None, :]

    def outer(axes: Tensor) -> Tensor:
        return upper_triangle(axes @ axes.mT) if triu else axes @ axes.mT

    return (
        outer(rotations * scales) if compute_covar else None,
        outer(rotations / scales) if compute_preci else None,
    )


def world_to_cam(
    means: Tensor,  # [..., N, 3]
    covars: Tensor,  # [..., N, 3, 3]
    viewmats: Tensor,  # [..., C, 4, 4]
) -> tuple[Tensor, Tensor]:
    """Means [..., C, N, 3] and covariances [..., C, N, 3, 3] in each camera's space."""
    checker = ArgumentChecker("means", means)
    means = checker.floats("means", means, (*means.shape[:-2], "N", 3))
    covars = checker.floats("covars", covars, (*means.shape, 3))
    viewmats = checker.floats("viewmats", viewmats, (*means.shape[:-2], "C", 4, 4))
    rotations = viewmats[..., :3, :3]
    return (
        means[..., None, :, :] @ rotations.mT + viewmats[..., None, :3, 3],
        torch.einsum("...cij,...njk,...clk->...cnil", rotations, covars, rotations),
    )


def proj(
    means: Tensor,  # [..., C, N, 3], in camera space
    covars: Tensor,  # [..., C, N, 3, 3]
    Ks: Tensor,  # [..., C, 3, 3]
    width: int,
    height: int,
    camera_model: CameraModel = "pinhole",
) -> tuple[Tensor, Tensor]:
    """Means [..., C, N, 2] and covariances [..., C, N, 2, 2] on the screen."""
    checker = ArgumentChecker("means", means)
    means = checker.floats("means", means, (*means.shape[:-3], "C", "N", 3))
    covars = checker.floats("covars", covars, (*means.shape, 3))
    images = means.shape[:-2]
    cameras = Cameras(means.new_zeros(*images, 4, 4), Ks, width, height, camera_model)
    intrinsics = cameras.checked(checker, images[:-1]).intrinsics
    lens = intrinsics.lenses(lambda values: values.view(*images, 1, *values.shape[1:]))
    if lens.kind is LensKind.ANGULAR:
        pixels, jacobians = lens.all_round(means)
    else:
        pixels, jacobians = lens.project(means), lens.jacobian(means)
    return pixels, jacobians @ covars @ jacobians.mT


def persp_proj(
    means: Tensor, covars: Tensor, Ks: Tensor, width: int, height: int
) -> tuple[Tensor, Tensor]:
    """`proj` through a pinhole."""
    return proj(means, covars, Ks, width, height)
