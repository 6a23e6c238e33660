"""The training step by autograd, for whatever the fused step does not cover."""

from typing import Any

import torch
from torch import Tensor

from splatwise.backends.interface import Backend
from splatwise.backends.state import Statistic
from splatwise.ops.losses import photometric_loss
from splatwise.training.model import Model, as_splats, from_rows
from splatwise.training.step.drawing import draw
from splatwise.training.step.inputs import StepInputs, StepResult


@torch.enable_grad()
def autograd_step(backend: Backend, model: Model, inputs: StepInputs, ranks: int = 1) -> StepResult:
    """With several `ranks`, each holds a share of the model and is given the same lesson."""
    state = model.state
    views = from_rows(state.values, state.sh, inputs.sh_degree, model.flat)
    leaves = {name: view.detach().requires_grad_() for name, view in views.items()}
    total = 0.0
    for target in inputs.targets:
        image, meta = draw(
            as_splats(leaves, model.origin),
            target.camera,
            scene_scale=inputs.scene_scale,
            antialiased=inputs.antialiased,
            sh_degree=inputs.sh_degree,
            background=target.background,
            absgrad=inputs.absgrad and ranks == 1 and not model.flat,
            surface=bool(inputs.normal_weight or inputs.distortion_weight),
            depth=target.depth_loss is not None,
            distributed=ranks > 1,
        )
        meta["means2d"].retain_grad()
        meta["opacities"].retain_grad()
        image = target.appearance(image) if target.appearance else image
        loss = photometric_loss(image, target.photo, inputs.ssim_weight)
        if target.depth_loss:
            loss = loss + target.depth_loss(meta["depth"], meta["alpha"][..., 0])
        if inputs.normal_weight:
            loss = loss + inputs.normal_weight * _normal_error(meta)
        if inputs.distortion_weight:
            spread = meta["render_distort"].mean() / inputs.scene_scale
            loss = loss + inputs.distortion_weight * spread
        loss = loss / len(inputs.targets)
        (loss / ranks).backward()  # the ranks' gradients add up
        _gather_statistics(model, meta, inputs)
        total += loss.item()

    d_values, d_sh = torch.zeros_like(state.values), torch.zeros_like(state.sh)
    for name, view in from_rows(d_values, d_sh, inputs.sh_degree, model.flat).items():
        if (gradient := leaves[name].grad) is not None:
            view.copy_(gradient)
    return StepResult(total, backend.adam(state, d_values, d_sh, inputs.update))


def _normal_error(meta: dict[str, Any]) -> Tensor:
    """The mean over pixels of sum_i w_i (1 - n_i . N), with N the normal of the depth map."""
    agreement = (meta["normals"] * meta["normals_from_depth"]).sum(-1, keepdim=True)
    alpha = meta["alpha"].detach()
    error: Tensor = (alpha * (alpha - agreement)).mean()
    return error


@torch.no_grad()
def _gather_statistics(model: Model, meta: dict[str, Any], inputs: StepInputs) -> None:
    means2d = meta["means2d"]  # [ranks, N, 2]
    half_image = len(inputs.targets) * means2d.new_tensor([meta["width"], meta["height"]]) / 2
    grad2d = sum(means2d.grad)
    if model.flat:  # `means2d` places only the small screen-space filter, not the disc
        grad2d = grad2d + meta["gradient_2dgs"].grad[0]
    counted = means2d.new_zeros(len(model), len(Statistic))
    counted[:, Statistic.GRAD2D] = (grad2d * half_image).norm(dim=-1)
    if inputs.absgrad:
        # Discs and sharded renders gather no magnitudes, so the pull stands in for them.
        absgrad2d = means2d.absgrad[0] if hasattr(means2d, "absgrad") else grad2d
        counted[:, Statistic.ABSGRAD2D] = (absgrad2d * half_image).norm(dim=-1)
    counted[:, Statistic.BLENDED] = meta["opacities"].grad[0] != 0
    counted = counted.where(counted.isfinite().all(-1, keepdim=True), 0)
    counted[:, Statistic.DRAWN] = meta["radii"][0, :, 0] > 0
    model.state.statistics.add_(counted)
