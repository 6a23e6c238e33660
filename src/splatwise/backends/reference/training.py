"""The two ends of the training step."""

from dataclasses import replace

import torch
from torch import Tensor

from splatwise.backends.interface import Gradients, Harmonics, RasterInputs, Scene, Shading
from splatwise.backends.reference import harmonics, projection
from splatwise.backends.reference.adam import adam
from splatwise.backends.state import State, Statistic, Update, from_rows
from splatwise.backends.step import RenderView
from splatwise.backends.tensor_step import (
    GradientSums,
    Preprocessed,
    raster_settings,
    shift_gradient,
)
from splatwise.core.activations import sigmoid
from splatwise.core.geometry import quat_to_rotmat
from splatwise.core.lens_tables import LensKind


@torch.enable_grad()
def preprocess(state: State, view: RenderView) -> Preprocessed:
    camera = view.viewmat, view.projection.intrinsics.Ks, view.eye
    leaves = [x.detach().clone().requires_grad_() for x in (state.values, state.sh, *camera)]
    values, sh, viewmat, Ks, eye = leaves
    own = from_rows(values, sh, view.degree)
    means, quats, scales = own["means"], own["quats"], own["scales"].exp()
    opacities = sigmoid(own["opacities"])

    scene = Scene(means, quats, scales, None, viewmat[None, None])
    settings = replace(view.projection, intrinsics=replace(view.projection.intrinsics, Ks=Ks))
    if not settings.surfels:
        settings = replace(settings, opacities=opacities.detach())
    rows = scene.dense_rows()
    radii, means2d, depths, shapes, compensations = projection.project(scene, settings, rows)
    drawn = radii[:, 0] > 0
    if settings.antialiased:
        opacities = opacities.where(drawn, 0) * compensations

    coeffs = torch.cat([own["sh0"], own["shN"]], 1)
    shading = Shading(view.degree, as_color=True, mask=drawn)
    channels = [harmonics.shade(Harmonics(means, eye[None, None], coeffs), shading, rows)]
    if view.channels.normals:
        axes = quat_to_rotmat(quats.where(drawn[:, None], 1))
        normals = axes.take_along_dim(scales.argmin(1)[:, None, None], 2)[..., 0]
        normals = axes[..., 2] if settings.surfels else normals
        sight = viewmat[2, :3] if settings.intrinsics.lens is LensKind.ORTHO else means - eye
        channels.append(normals.where((normals * sight).sum(1, True) <= 0, -normals))
    channels.append(means.new_zeros(len(means), view.channels.features))
    if view.channels.depth:
        channels.append(depths[:, None])
    outputs = means2d, shapes, opacities, torch.cat(channels, 1)
    order = (means - eye).norm(dim=1) if view.sorts_by_distance else depths

    def pullback(
        d: Gradients, update: Update, sums: GradientSums | None
    ) -> tuple[int, Tensor | None]:
        upstream = [x for x in d[:4] if x is not None]
        d_values, d_sh, d_viewmat, d_Ks, d_eye = torch.autograd.grad(
            outputs, leaves, upstream, materialize_grads=True
        )
        finite = d_values.square().sum(1).isfinite()
        _gather_statistics(state, view, shapes.detach(), upstream, d[-1], drawn, finite)
        d_pose = d_viewmat[:3, :3].flatten(), d_viewmat[:3, 3]
        d_camera = torch.cat([*d_pose, d_Ks[0, [0, 1, 0, 1], [0, 1, 2, 2]], d_eye])
        if sums is None:
            adam(state, d_values, d_sh, update)
        else:
            sums[0][finite] += d_values[finite]
            sums[1][finite] += d_sh[finite] * bool(update.sh_rate)
        return int((~finite).sum()), d_camera if view.wants_camera else None

    inputs = RasterInputs(*(x.detach().requires_grad_() for x in outputs))
    return Preprocessed(inputs, raster_settings(view, order.detach(), radii), rows, pullback)


def _gather_statistics(
    state: State,
    view: RenderView,
    shapes: Tensor,
    d: list[Tensor],
    absgrads: Tensor | None,
    drawn: Tensor,
    finite: Tensor,
) -> None:
    (d_means2d, d_shapes, d_opacities, d_colors), size = d, view.projection.intrinsics
    half_image = view.batch * shapes.new_tensor([size.width, size.height]) / 2
    counted = torch.zeros_like(state.statistics)
    counted[:, Statistic.GRAD2D] = (shift_gradient(shapes, d_means2d, d_shapes) * half_image).norm(
        dim=1
    )
    if absgrads is not None:
        counted[:, Statistic.ABSGRAD2D] = (absgrads * half_image).norm(dim=1)
    counted[:, Statistic.BLENDED] = (d_opacities != 0) | d_colors.any(1)
    counted[~(finite & counted.isfinite().all(1))] = 0
    counted[:, Statistic.DRAWN] = drawn
    state.statistics.add_(counted)
