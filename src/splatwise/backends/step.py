"""What the training step asks of a back end: to draw views of a state that it holds, and step it.

`Stepper.draw` is activations, culling, projection, SH and compositing. `Drawing.backward` is their
backward pass, the densification statistics and Adam. What passes between the two is the back end's
own affair.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.interface import Backend, Gradients, Projection
from splatwise.backends.state import State, Update
from splatwise.core.ranks import Ranks

CAMERA_FLOATS = 19  # of a camera's gradient, as in `kernels/math/preprocess.h`


class Channels(NamedTuple):
    """What each splat carries into the image after its colour, in this order."""

    normals: bool = False  # in the world, facing the camera
    features: int = 0
    depth: bool = False

    @property
    def total(self) -> int:
        return 3 + 3 * self.normals + self.features + self.depth

    @property
    def feature_columns(self) -> slice:
        first = 3 + 3 * self.normals
        return slice(first, first + self.features)


@dataclass(frozen=True)
class RenderView:
    """One view of a model in training. All its tensors but `features` are on the CPU."""

    viewmat: Tensor  # [4, 4]
    projection: Projection  # without opacities
    degree: int
    background: Tensor | None = None  # [3]; black if None
    channels: Channels = field(default_factory=Channels)
    features: Tensor | None = None  # [N, channels.features]
    surface: bool = False  # as in `RasterSettings`; it needs the depth channel
    sorts_by_distance: bool = False  # at the side of a fisheye, z says little
    absgrad: bool = False
    wants_camera: bool = False  # for `ViewResult.d_camera`
    wants_screen: bool = False  # for `ViewResult.screen`
    batch: int = 1  # the views in its step; with more than one, `Stepper.adam` ends that step
    ranks: Ranks = field(default_factory=Ranks)  # that share the model

    @property
    def eye(self) -> Tensor:
        return _eye(self.viewmat.float().numpy().tobytes())

    @property
    def behind(self) -> tuple[float, ...]:
        """The background's three numbers, and a zero for depth."""
        return (0.0,) * 4 if self.background is None else (*self.background.tolist(), 0.0)

    def camera_gradients(self, d_camera: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the view matrix [4, 4] and of K [3, 3], from `ViewResult.d_camera`."""
        rotation, translation, (fx, fy, cx, cy), eye = np.split(d_camera.numpy(), [9, 12, 16])
        inverse, d_viewmat = np.linalg.inv(self.viewmat.double().numpy()), np.zeros((4, 4))
        d_viewmat[:3] = np.column_stack([rotation.reshape(3, 3), translation])
        d_viewmat[:3] -= np.outer(eye @ inverse[:3, :3], inverse[:, 3])  # the eye is -R^-1 t
        d_K = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 0]])
        return torch.from_numpy(d_viewmat).float(), torch.from_numpy(d_K).float()


@lru_cache(4096)  # each photo comes round again
def _eye(viewmat: bytes) -> Tensor:
    camtoworld = np.linalg.inv(np.frombuffer(viewmat, np.float32).reshape(4, 4).astype(np.float64))
    return torch.from_numpy(camtoworld[:3, 3].astype(np.float32))


class LossTarget(NamedTuple):
    """L1 + SSIM against a photo, with the built-in image modules, as a loss kernel takes them."""

    photo: Tensor  # [H, W, 3 or 4] uint8 on the CPU, perhaps a view; it must never change
    l1_weight: float
    ssim_weight: float
    masked: bool = False  # whether a fourth channel is a weight, in place of premultiplied alpha
    gains: Tensor | None = None  # [3], from the model's colours to the photo's; takes a gradient
    # The weight of the mean distortion over depth. Only a `StepQueue` has a kernel for it.
    thinness: float = 0.0

    def loss_of(self, score: float) -> float:
        return score - self.ssim_weight  # a kernel's score counts SSIM, and the loss 1 - SSIM


class ScreenSplats(NamedTuple):
    """Each Gaussian on one view's screen, or zeros if it was culled, for gsplat's strategies."""

    radii: Tensor  # [N, 2] int32
    means2d: Tensor  # [N, 2]
    depths: Tensor  # [N]
    opacities: Tensor  # [N]
    grad2d: Tensor  # [N, 2], the gradient of a shift in pixels
    absgrad2d: Tensor  # [N, 2], zeros unless `RenderView.absgrad`


class ViewResult(NamedTuple):
    not_finite: int  # Gaussians whose gradient was left out because it was not finite
    score: float = 0.0  # against a `LossTarget`
    d_camera: Tensor | None = None  # [CAMERA_FLOATS], on the CPU
    d_features: Tensor | None = None  # [N, F]
    screen: ScreenSplats | None = None


class Drawing(Protocol):
    def planes(self) -> Sequence[Tensor]:
        """As `Backend.composite` gives them, for one image."""

    def backward(self, upstream: Gradients | LossTarget, update: Update) -> ViewResult:
        """From the planes' gradients, or from a target that `Stepper.has_kernel_for`."""


class Stepper(Protocol):
    @property
    def size(self) -> int:
        """Gaussians."""

    def read(self, name: str) -> Tensor:
        """One field of `State`, which may be a copy."""

    def write(self, name: str, whole: Tensor) -> None: ...

    def has_kernel_for(self, view: RenderView, target: LossTarget) -> bool: ...

    def draw(self, view: RenderView) -> Drawing: ...

    def adam(self, update: Update) -> int:
        """Step by the summed gradients of a batch's views. Returns the count not finite."""


class TrainingBackend(Backend, Protocol):
    def most_gaussians(self, pixels: int, channels: int) -> int:
        """That it can take a step with; 0 if the image itself is too large."""

    def memory(self) -> int | None:
        """The bytes of its device, or None if it computes in the host's."""

    def hold(self, state: State) -> Stepper:
        """The state is the stepper's from now on."""
