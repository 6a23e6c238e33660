"""Launches `kernels/wgsl/project.wgsl`. What it uploads stays there for the backward pass."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.interface import Gradients, Projected, Projection, Scene, Stage
from splatwise.backends.intrinsics import as_Ks
from splatwise.backends.rows import Rows
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.pages import Page, pages, views_of
from splatwise.backends.webgpu.shaders import LANES, Kernel, groups_for, kernel
from splatwise.backends.webgpu.tensors import (
    Array,
    as_array,
    column,
    download_into,
    finite32,
    summed,
)

_GAUSSIAN_WORDS, _ROW_WORDS = 11, 9
# The columns of a Gaussian, for the first fields of `Scene` and for its opacity.
_SCENE, _OPACITY = (slice(0, 3), slice(3, 7), slice(7, 10), slice(3, 9)), 10
# Those of a row: the radii, and among the columns after them the other fields of `Projected`.
_RADII = slice(0, 2)
_FIELDS: tuple[int | slice, ...] = slice(0, 2), 2, slice(3, 6), 6


class _Forward(NamedTuple):
    table: Array  # [M, _ROW_WORDS]
    pages: list[tuple[Page, Buffer]]
    cameras: list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class _CulledRows(Rows):
    """Culling has projected them, so `project` need not wait for the device again."""

    forward: _Forward


def cull(device: Device, scene: Scene, settings: Projection) -> Rows:
    dense, forward = scene.dense_rows(), _forward(device, scene, settings)
    drawn = forward.table[:, 0] > 0
    flags = torch.from_numpy(drawn.reshape(dense.images, dense.gaussians))
    rows = Rows.packed(dense.batches, dense.cameras, flags)
    return _CulledRows(**vars(rows), forward=forward._replace(table=forward.table[drawn]))


def project(device: Device, scene: Scene, settings: Projection, rows: Rows) -> Stage:
    forward = rows.forward if isinstance(rows, _CulledRows) else _forward(device, scene, settings)
    table, uploaded, cameras = forward
    culled = table[:, 0] == 0

    def pullback(_: None, *gradients: Tensor | None) -> Gradients:
        of_poses, of_Ks = scene.viewmats.requires_grad, settings.intrinsics.Ks.requires_grad
        d_table = np.zeros((len(rows), _ROW_WORDS - _RADII.stop), np.float32)
        for place, d in zip(_FIELDS, gradients, strict=True):
            if d is not None:
                d_table[:, place] = as_array(d)
        d_table[culled] = 0
        d_gaussians = np.empty((scene.means.shape[0], _GAUSSIAN_WORDS - 1), np.float32)
        d_cameras = np.zeros((rows.images, 5, 4), np.float32)  # the pose, then fx, fy, cx and cy
        for page, gaussians in uploaded:
            sums = device.zeros(d_gaussians[page.gaussians].size)
            for image, span, ids in views_of(device, page, rows):
                groups = groups_for(span.stop - span.start)
                d_views = device.empty(12 * groups)
                d_intrinsics = device.empty(4 * groups) if of_Ks else None
                device.run(
                    *(_kernel("project_backward", scene), groups),
                    **cameras[image],
                    count=span.stop - span.start,
                    ids=ids,
                    gaussians=gaussians,
                    d_projected=device.upload(d_table[span]),
                    d_gaussians=sums,
                    d_views=d_views,
                    d_intrinsics=d_intrinsics,
                )
                if of_poses:
                    d_cameras[image, :3] += summed(device, d_views, 12).reshape(3, 4)
                if d_intrinsics is not None:
                    d_cameras[image, 4] += summed(device, d_intrinsics, 4)
            download_into(device, [(d_gaussians[page.gaussians], sums)])

        given = zip(scene[:4], _SCENE, strict=True)
        return (
            *(x if x is None else column(d_gaussians, place) for x, place in given),
            column(d_cameras, slice(4)).view_as(scene.viewmats) if of_poses else None,
            None,
            as_Ks(column(d_cameras, 4)) if of_Ks else None,
        )

    radii = torch.from_numpy(table[:, _RADII].astype(np.int32))
    return Projected(radii, *(column(table[:, _RADII.stop :], x) for x in _FIELDS)), pullback


def camera_arguments(
    viewmat: Tensor | Array, K: Tensor | Array, settings: Projection
) -> dict[str, Any]:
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


def _forward(device: Device, scene: Scene, settings: Projection) -> _Forward:
    """Of the dense rows."""
    rows = scene.dense_rows()
    viewmats, Ks = as_array(scene.viewmats).reshape(-1, 4, 4), as_array(settings.intrinsics.Ks)
    cameras = [camera_arguments(*camera, settings) for camera in zip(viewmats, Ks, strict=True)]
    forward = _Forward(np.empty((len(rows), _ROW_WORDS), np.float32), [], cameras)
    for page in pages(device, rows, _GAUSSIAN_WORDS):
        gaussians = device.upload(_table(scene, settings, page.gaussians))
        forward.pages.append((page, gaussians))
        count = page.ids.stop - page.ids.start
        for image in page.images:
            projected = device.empty(count * _ROW_WORDS)
            device.run(
                *(_kernel("project", scene), groups_for(count)),
                **cameras[image],
                count=count,
                gaussians=gaussians,
                has_opacities=settings.opacities is not None,
                projected=projected,
            )
            download_into(device, [(forward.table[rows.starts[image] :][page.ids], projected)])
    return forward


def _kernel(entry: str, scene: Scene) -> Kernel:
    return kernel("project.wgsl", entry, LANES=LANES, COVARS=scene.covars is not None)


def _table(scene: Scene, settings: Projection, page: slice) -> Array:
    """[N, _GAUSSIAN_WORDS], as the kernels read it."""
    table = np.zeros((page.stop - page.start, _GAUSSIAN_WORDS), np.float32)
    for place, values in zip(_SCENE, scene[:4], strict=True):
        if values is not None:
            table[:, place] = as_array(values)[page]
    if settings.opacities is not None:
        table[:, _OPACITY] = as_array(settings.opacities)[page]
    return table
