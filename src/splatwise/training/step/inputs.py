"""What one step is given, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from splatwise.backends.state import Update
from splatwise.backends.stepping import Raw
from splatwise.captures import Camera


@dataclass(frozen=True)
class Target:
    """One view to learn from."""

    camera: Camera
    photo: Tensor  # [H, W, 3] float32, unless `raw`
    background: Tensor | None = None  # [3]; black if None
    # Turns the render [H, W, 3] into what is compared with the photo. Autograd differentiates it,
    # in the fused step too, so its own parameters get their gradients.
    appearance: Callable[[Tensor], Tensor] | None = None
    # For a back end that keeps the photo as it was decoded, and does the work of `target_of`.
    raw: Raw | None = None
    depth_loss: Callable[[Tensor, Tensor], Tensor] | None = None  # of expected depth and alpha


@dataclass(frozen=True)
class StepInputs:
    targets: tuple[Target, ...]
    update: Update
    sh_degree: int
    ssim_weight: float
    antialiased: bool
    absgrad: bool  # whether to gather Statistic.ABSGRAD2D
    scene_scale: float
    # For discs only.
    normal_weight: float = 0.0
    distortion_weight: float = 0.0


class StepResult(NamedTuple):
    loss: float  # before the update
    not_finite: int  # Gaussians that were held still because their gradient was not finite
