"""One training step, for every mode and back end.

The back end draws the planes that are asked for. Image modules and losses work on those in plain
PyTorch, and the back end pulls the planes' gradients back into Adam and into the camera. Where a
loss kernel can do all that lies between, nothing goes through autograd.
"""

from collections.abc import Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor

from splatwise.backends.interface import Projection
from splatwise.backends.state import Update
from splatwise.backends.step import (
    Drawing,
    LossTarget,
    RenderView,
    ScreenSplats,
    Stepper,
    TrainingBackend,
    ViewResult,
)
from splatwise.backends.step_queue import QueuedStep, StepQueue
from splatwise.core.camera import EPS2D, FAR_PLANE, NEAR_PLANE
from splatwise.core.ranks import Ranks
from splatwise.ops.rig import intrinsics_of
from splatwise.training.appearance.base import ImageModule
from splatwise.training.losses.base import Loss, PhotometricLoss
from splatwise.training.losses.surface import ThinSurfaces
from splatwise.training.model import GaussianModel
from splatwise.training.sample import Sample
from splatwise.training.step.planes import PlaneLayout


@dataclass(frozen=True)
class StepInputs:
    samples: Sequence[Sample]
    losses: Sequence[Loss]
    update: Update
    sh_degree: int
    scene_scale: float
    modules: Sequence[ImageModule] = ()
    attribute_rates: Mapping[str, float] = field(default_factory=dict)
    antialiased: bool = False
    absgrad: bool = False  # whether to gather `Statistic.ABSGRAD2D`
    wants_screens: bool = False  # for `StepResult.screens`
    ranks: Ranks = field(default_factory=Ranks)  # each has its share of the model, and these inputs


class StepResult(NamedTuple):
    loss: float  # before the update
    not_finite: int  # Gaussians that were held still because their gradient was not finite
    screens: Sequence[ScreenSplats] = ()  # one for each sample

    @property
    def ready(self) -> bool:
        return True


class LateResult(NamedTuple):
    """That of a step in a GPU's queue. To read it before it is `ready` is to wait for the GPU."""

    step: QueuedStep
    screens: Sequence[ScreenSplats] = ()

    @property
    def ready(self) -> bool:
        return self.step.ready

    @property
    def loss(self) -> float:
        return self.step.result().score

    @property
    def not_finite(self) -> int:
        return self.step.result().not_finite


@torch.enable_grad()
def train_step(
    backend: TrainingBackend, model: GaussianModel, inputs: StepInputs
) -> StepResult | LateResult:
    """Update the model, and leave gradients on the parameters of the modules and losses."""
    stepper = model.stepper(backend)
    total, not_finite, screens = 0.0, 0, []
    d_attributes: dict[str, Tensor] = {}
    for sample in inputs.samples:
        for module in inputs.modules:
            module.prepare(sample)
        losses = [loss for loss in inputs.losses if loss.applies(sample)]
        layout = PlaneLayout.of([*inputs.modules, *losses], model.attributes)
        view = _view(model, inputs, sample, layout)
        target = _loss_target(inputs, sample, losses, layout)
        learn = partial(_learn_from, view, target, inputs, sample, losses, layout)
        if target and isinstance(stepper, StepQueue) and stepper.takes(view, target):
            in_parts = partial(copy_context().run, learn)  # on this back end, whenever that is
            stepper.submit(queued := QueuedStep(stepper, view, target, inputs.update, in_parts))
            return LateResult(queued)
        result = learn(stepper)
        total += result.score
        not_finite += result.not_finite
        screens += [result.screen] if result.screen else []
        for name, gradient in layout.by_attribute(result.d_features).items():
            d_attributes[name] = d_attributes.get(name, 0) + gradient
    if len(inputs.samples) > 1:
        not_finite += stepper.adam(inputs.update)
    for name, gradient in d_attributes.items():
        model.step_attribute(name, gradient, inputs.update.count, inputs.attribute_rates[name])
    return StepResult(total, not_finite, screens)


def _view(
    model: GaussianModel, inputs: StepInputs, sample: Sample, layout: PlaneLayout
) -> RenderView:
    camera, scale = sample.camera, inputs.scene_scale
    intrinsics = intrinsics_of(camera)
    projection = Projection(
        replace(intrinsics, Ks=intrinsics.Ks.detach().cpu()),
        *(NEAR_PLANE * scale, FAR_PLANE * scale, 0.0, EPS2D / sample.stride**2),
        antialiased=inputs.antialiased,
        surfels=model.flat,
    )
    background = sample.background
    return RenderView(
        camera.viewmat.detach().cpu().contiguous(),
        projection,
        inputs.sh_degree,
        background=None if background is None or background.requires_grad else background.cpu(),
        channels=layout.channels,
        features=layout.features(model.attributes),
        surface=layout.surface,
        sorts_by_distance=camera.fisheye,
        absgrad=inputs.absgrad,
        wants_camera=camera.viewmat.requires_grad or camera.K.requires_grad,
        wants_screen=inputs.wants_screens,
        batch=len(inputs.samples),
        ranks=inputs.ranks,
    )


@torch.enable_grad()  # a queue may call it at any time
def _learn_from(
    view: RenderView,
    target: LossTarget | None,
    inputs: StepInputs,
    sample: Sample,
    losses: Sequence[Loss],
    layout: PlaneLayout,
    stepper: Stepper,
) -> ViewResult:
    """One view, forward and backward. The result's `score` is its share of the step's loss."""
    camera = sample.camera
    with torch.no_grad():
        drawing = stepper.draw(view)
    if target and not target.thinness and stepper.has_kernel_for(view, target):
        with torch.no_grad():
            result = drawing.backward(target, inputs.update)
        result = result._replace(score=target.loss_of(result.score))
    else:
        result = _by_autograd(drawing, view, inputs, sample, losses, layout)
    if result.d_camera is not None:
        pairs = zip((camera.viewmat, camera.K), view.camera_gradients(result.d_camera), strict=True)
        torch.stack([(x * d.to(x)).sum().cpu() for x, d in pairs]).sum().backward()
    return result


def _loss_target(
    inputs: StepInputs, sample: Sample, losses: Sequence[Loss], layout: PlaneLayout
) -> LossTarget | None:
    """The modules and losses in the terms of a loss kernel, if they can be put so."""
    learns_background = sample.background is not None and sample.background.requires_grad
    edited = "photo" in vars(sample)
    kinds = [*map(type, losses)]
    is_thin = kinds == [PhotometricLoss, ThinSurfaces] and layout.asked == {*ThinSurfaces.planes}
    is_plain = kinds == [PhotometricLoss] and not layout.asked
    if not (is_plain or is_thin) or learns_background or edited:
        return None
    share, ssim_weight = 1 / len(inputs.samples), cast(PhotometricLoss, losses[0]).ssim_weight
    target: LossTarget | None = LossTarget(
        sample.pixels,
        share * (1 - ssim_weight),
        -share * ssim_weight,
        thinness=share * ThinSurfaces.WEIGHT * is_thin,
    )
    for module in inputs.modules:
        target = target and module.fused(target, sample)
    return target


def _by_autograd(
    drawing: Drawing,
    view: RenderView,
    inputs: StepInputs,
    sample: Sample,
    losses: Sequence[Loss],
    layout: PlaneLayout,
) -> ViewResult:
    render, d_planes = layout.render(drawing.planes())
    if sample.background is not None and view.background is None:
        behind = sample.background.to(sample.device)
        render.color = render.color + (1 - render.alpha[..., None]) * behind
    for module in inputs.modules:
        module(render, sample)
    total = render.color.new_zeros(())
    for loss in losses:
        total = total + _scalar(loss(render, sample), loss)
    total = total / view.batch
    if total.requires_grad:
        total.backward(retain_graph=view.wants_camera)  # the camera has more to come
    with torch.no_grad():
        result = drawing.backward(d_planes, inputs.update)
    return result._replace(score=total.item())


def _scalar(value: object, loss: Loss) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        given = f"shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise TypeError(f"{type(loss).__name__} returned {given}; expected a tensor of one number")
    return value.reshape(())
