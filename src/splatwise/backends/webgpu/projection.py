"""Launches `kernels/wgsl/project.wgsl`."""

from typing import Any

import torch
from torch import Tensor

from splatwise.backends.interface import Gradients, Projected, Projection, Scene, Stage
from splatwise.backends.intrinsics import as_Ks
from splatwise.backends.rows import Rows
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.pages import pages
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.tensors import column_sums, columns, download, finite32, upload

_GAUSSIAN_WORDS = 11
_RESULTS = (2, 2, 1, 3, 1)  # the widths of `Projected`


def project(device: Device, scene: Scene, settings: Projection, rows: Rows) -> Stage:
    gaussians, has_covars = _table(scene, settings), scene.covars is not None
    Ks = settings.intrinsics.Ks
    forward, backward = (
        kernel("project.wgsl", entry, LANES=LANES, COVARS=has_covars)
        for entry in ("project", "project_backward")
    )

    def camera_of(camera: tuple[int, int]) -> dict[str, Any]:
        K = Ks.view(rows.batches, rows.cameras, 3, 3)[camera]
        return camera_arguments(scene.viewmats[camera], K, settings)

    table = gaussians.new_empty(len(rows), sum(_RESULTS))
    for page, sightings in pages(device, rows, _GAUSSIAN_WORDS):
        given: dict[str, Any] = {"gaussians": upload(device, gaussians[page])}
        given |= {"has_opacities": settings.opacities is not None}
        for camera, span, ids in sightings:
            count, projected = len(ids), device.empty(len(ids) * sum(_RESULTS))
            arguments = given | camera_of(camera) | {"count": count, "ids": ids}
            device.run(forward, groups_for(count), **arguments, projected=projected)
            table[span] = download(device, projected, count, sum(_RESULTS))
    radii, means2d, depths, factors, compensations = columns(table, *_RESULTS)
    drawn = radii[:, 0] > 0

    def pullback(_: None, *gradients: Tensor | None) -> Gradients:
        d_table = torch.column_stack(
            [
                gaussians.new_zeros(len(rows), width) if d is None else d
                for d, width in zip(gradients, _RESULTS[1:], strict=True)
            ]
        )
        d_gaussians = gaussians.new_empty(*gaussians.shape[:2], _GAUSSIAN_WORDS - 1)
        d_viewmats = torch.zeros_like(scene.viewmats)
        d_intrinsics = Ks.new_zeros(rows.batches, rows.cameras, 4)
        for page, sightings in pages(device, rows, _GAUSSIAN_WORDS, drawn & d_table.any(1)):
            sums = device.zeros(d_gaussians[page].numel())
            given = {"gaussians": upload(device, gaussians[page]), "d_gaussians": sums}
            for camera, span, ids in sightings:
                groups = groups_for(len(ids))
                d_views = device.empty(12 * groups)
                arguments = given | camera_of(camera) | {"count": len(ids), "ids": ids}
                if Ks.requires_grad:
                    arguments["d_intrinsics"] = shares = device.empty(4 * groups)
                d_projected = upload(device, d_table[span])
                device.run(backward, groups, **arguments, d_projected=d_projected, d_views=d_views)
                if scene.viewmats.requires_grad:
                    d_viewmats[camera][:3] += column_sums(download(device, d_views, groups, 3, 4))
                if Ks.requires_grad:
                    d_intrinsics[camera] += column_sums(download(device, shares, groups, 4))
            d_gaussians[page] = download(device, sums, *d_gaussians[page].shape)
        d_cameras = d_viewmats, None, as_Ks(d_intrinsics) if Ks.requires_grad else None
        if has_covars:
            d_means, d_covars, _unused = columns(d_gaussians, 3, 6, 1)
            return d_means, None, None, d_covars, *d_cameras
        return *columns(d_gaussians, 3, 4, 3), None, *d_cameras

    return Projected(radii.int(), means2d, depths[:, 0], factors, compensations[:, 0]), pullback


def camera_arguments(viewmat: Tensor, K: Tensor, settings: Projection) -> dict[str, Any]:
    """The parameters of `kernels/wgsl/math/projection.wgsl`."""
    (fx, _, cx), (_, fy, cy), _ = K.tolist()
    numbers = "near_plane", "far_plane", "radius_clip", "eps2d"
    return {name: finite32(getattr(settings, name)) for name in numbers} | {
        "view": viewmat[:3].flatten().tolist(),
        "focal": (fx, fy),
        "principal": (cx, cy),
        "size": (settings.intrinsics.width, settings.intrinsics.height),
        "antialiased": settings.antialiased,
    }


def _table(scene: Scene, settings: Projection) -> Tensor:
    """[B, N, 11], as the kernels read it."""
    zeros = torch.zeros_like(scene.means[..., :1])
    forms = [scene.quats, scene.scales] if scene.covars is None else [scene.covars, zeros]
    opacities = zeros if settings.opacities is None else settings.opacities[..., None]
    return torch.cat([x for x in (scene.means, *forms, opacities) if x is not None], -1).detach()
