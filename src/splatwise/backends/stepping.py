"""What the fused training step asks of a back end: three stages, on a state that is in its hands.

What passes between the stages is the back end's own affair. A `FusedBackend` computes on torch's
tensors, and `TensorStepper` chains its kernels. A `ResidentBackend` has memory that torch cannot
see, and keeps the state and the photos there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from splatwise.backends.interface import Backend, FusedBackend, Pullback, RenderView, Stage
from splatwise.backends.rows import Rows
from splatwise.backends.state import State, Update


class Raw(NamedTuple):
    """How a `ResidentBackend` is to read an 8-bit photo."""

    masked: bool  # whether a fourth channel is a weight, in place of premultiplied alpha
    gains: Tensor | None  # [3], from the model's colours to the photo's; it takes a gradient


class LossTarget(NamedTuple):
    """What a render is compared with."""

    photo: Tensor  # [H, W, 3] float32; with `raw`, [H, W, 3 or 4] uint8, which must never change
    appearance: Callable[[Tensor], Tensor] | None = None  # what the render goes through first
    raw: Raw | None = None


class Stepper(Protocol):
    def draw(self, view: RenderView, background: Tensor | None) -> Any:
        """Activate, cull, project, shade and composite."""

    def l1_ssim_loss(
        self, render: Any, target: LossTarget, l1_weight: float, ssim_weight: float
    ) -> Any:
        """Score the render, as `Backend.l1_ssim_loss` does, and find its gradient."""

    def backward_and_step(self, render: Any, loss_grad: Any, update: Update) -> tuple[float, int]:
        """Pull that back, tally and step. Returns the score, and the count not finite."""


class ResidentStepper(Stepper, Protocol):
    """A stepper with a copy of the state."""

    size: int  # Gaussians

    def read(self, name: str) -> Tensor:
        """A copy of one field of `State`."""

    def write(self, name: str, whole: Tensor) -> None: ...


@runtime_checkable
class ResidentBackend(Backend, Protocol):
    def fits(self, gaussians: int, pixels: int) -> bool:
        """Whether it can take a fused step of this size."""

    def hold(self, state: State) -> ResidentStepper: ...


class _Render(NamedTuple):
    view: RenderView
    rows: Rows
    colors: Tensor
    image: Tensor
    pullback: Pullback


class TensorStepper:
    def __init__(self, backend: FusedBackend, state: State) -> None:
        self._backend, self._state = backend, state

    def draw(self, view: RenderView, background: Tensor | None) -> _Render:
        inputs, raster, rows = self._backend.preprocess(self._state, view)
        if background is not None:
            inputs = inputs._replace(backgrounds=background[None])
        (image, _), pullback = self._backend.composite(inputs, raster, rows)
        return _Render(view, rows, inputs.colors, image, pullback)

    def l1_ssim_loss(
        self, render: _Render, target: LossTarget, l1_weight: float, ssim_weight: float
    ) -> tuple[Tensor, Tensor]:
        return l1_ssim_of_tensors(
            lambda x, y: self._backend.l1_ssim_loss(x, y, l1_weight, ssim_weight),
            render.image,
            target,
        )

    def backward_and_step(
        self, render: _Render, loss_grad: tuple[Tensor, Tensor], update: Update
    ) -> tuple[float, int]:
        (view, rows, colors, _, pullback), (score, d_image) = render, loss_grad
        d = pullback(d_image, None)
        not_finite = self._backend.backward_and_step(self._state, view, rows, colors, d, update)
        return float(score), not_finite


def l1_ssim_of_tensors(
    l1_ssim_loss: Callable[[Tensor, Tensor], Stage], render: Tensor, target: LossTarget
) -> tuple[Tensor, Tensor]:
    """The score of a render [1, H, W, 3] and its gradient, by autograd through `appearance`."""
    image = render.requires_grad_()
    if target.appearance:
        with torch.enable_grad():
            image = target.appearance(render[0])[None].contiguous()
    (score,), pullback = l1_ssim_loss(image, target.photo[None])
    d_render, _ = pullback(torch.ones_like(score))
    if target.appearance:
        image.backward(d_render)
        d_render = render.grad
    assert d_render is not None
    return score, d_render
