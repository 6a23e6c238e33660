"""The training step without autograd: the back end's stages, called in order on its own state."""

import numpy as np
import torch

from splatwise.backends.interface import FusedBackend, Projection, RenderView
from splatwise.backends.intrinsics import Intrinsics
from splatwise.backends.stepping import LossTarget, ResidentBackend
from splatwise.core.camera import FAR_PLANE, NEAR_PLANE
from splatwise.training.model import Model
from splatwise.training.step.inputs import StepInputs, StepResult

_BLUR = 0.3  # `rasterization`'s default eps2d


@torch.no_grad()
def fused_step(
    backend: FusedBackend | ResidentBackend, model: Model, inputs: StepInputs
) -> StepResult:
    """Learn from one pinhole view of 3D Gaussians."""
    (target,) = inputs.targets
    camera, scale = target.camera, inputs.scene_scale
    intrinsics = Intrinsics(camera.K[None], camera.width, camera.height)
    projection = Projection(
        intrinsics,
        NEAR_PLANE * scale,
        FAR_PLANE * scale,
        0.0,
        _BLUR,
        antialiased=inputs.antialiased,
    )
    eye = torch.from_numpy(np.linalg.inv(camera.viewmat.double().numpy())[:3, 3]).float()
    view = RenderView(camera.viewmat, eye, projection, inputs.sh_degree, inputs.absgrad)

    stepper = model.stepper(backend)
    render = stepper.draw(view, target.background)
    loss_target = LossTarget(target.photo, target.appearance, target.raw)
    loss_grad = stepper.l1_ssim_loss(
        render, loss_target, 1 - inputs.ssim_weight, -inputs.ssim_weight
    )
    score, not_finite = stepper.backward_and_step(render, loss_grad, inputs.update)
    return StepResult(inputs.ssim_weight + score, not_finite)
