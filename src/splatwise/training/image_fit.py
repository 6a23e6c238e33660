"""Fitting Gaussians to one picture, by the same step that trains a scene.

The camera's focal length is also its distance from the Gaussians, so a unit is about a pixel.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from splatwise.backends import backend_for
from splatwise.backends.interface import FusedBackend
from splatwise.backends.state import COLUMNS, ROW, Update
from splatwise.captures import Camera
from splatwise.core.splats import Splats, rgb_to_sh
from splatwise.training.model import Model
from splatwise.training.step.autograd import autograd_step
from splatwise.training.step.drawing import draw
from splatwise.training.step.fused import fused_step
from splatwise.training.step.inputs import StepInputs, Target

_RATES = {"means": 0.1, "quats": 2e-2, "scales": 2e-2, "opacities": 4e-2, "sh0": 2e-2}
_LAST_RATE = 0.02  # of the first
_SSIM_WEIGHT = 0.2
_DEPTH_SPREAD = 0.2  # of the distance: wide, so that a step seldom swaps two Gaussians
_EVEN_SHARE = 0.4  # of the Gaussians are spread evenly; the rest go where there is detail


class ImageFit:
    """Position, rotation, scale, opacity and colour are all free."""

    def __init__(self, picture: Tensor, gaussians: int, steps: int, seed: int) -> None:
        """`picture` is float32 [H, W, 3], from 0 to 1."""
        height, width, _ = picture.shape
        self._distance = focal = 2.0 * max(width, height)
        K = torch.tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        self._target = Target(Camera(torch.eye(4), K, width, height), picture)
        self._steps = steps
        self.model = Model.of(_scatter(picture, gaussians, focal, seed))
        self._rates = torch.zeros(ROW)
        for name, rate in _RATES.items():
            self._rates[COLUMNS[name]] = rate
        self._rates[COLUMNS["means"]] *= math.sqrt(width * height / gaussians)  # their spacing

    def step(self, step: int) -> float:
        """Take the step of this number, from 0, and return the loss before it."""
        fall = (1 + math.cos(math.pi * step / self._steps)) / 2
        update = Update(step + 1, self._rates * (_LAST_RATE + (1 - _LAST_RATE) * fall), 0.0)
        inputs = StepInputs(
            targets=(self._target,),
            update=update,
            sh_degree=0,
            ssim_weight=_SSIM_WEIGHT,
            antialiased=False,
            absgrad=False,
            scene_scale=self._distance,
        )
        backend = backend_for(self.model.state.values)
        if isinstance(backend, FusedBackend):
            return fused_step(backend, self.model, inputs).loss
        return autograd_step(backend, self.model, inputs).loss

    @torch.no_grad()
    def render(self) -> Tensor:
        """[H, W, 3], from 0 to 1."""
        camera = self._target.camera
        image, _ = draw(self.model.splats(), camera, scene_scale=self._distance, antialiased=False)
        return image.clamp(0, 1)


def _scatter(picture: Tensor, count: int, focal: float, seed: int) -> Splats:
    """Round Gaussians of the picture's colours, each as wide as the gaps between them there."""
    height, width, _ = picture.shape
    generator = torch.Generator().manual_seed(seed)
    density = count * _shares(picture)  # Gaussians in each pixel
    # One in each equal slice of the running total: no clumps, and an order that suits the cache.
    marks = torch.arange(count) + torch.rand(count, generator=generator, dtype=torch.float64)
    pixels = torch.searchsorted(density.cumsum(0), marks).clamp(max=width * height - 1)

    across, down, deep = torch.rand(3, count, generator=generator)
    stretch = 1 + _DEPTH_SPREAD * (deep - 0.5)  # depth, over the focal length
    x, y = pixels % width + across - width / 2, pixels // width + down - height / 2
    radii = 0.7 * stretch / density[pixels].sqrt().float()
    return Splats(
        means=torch.stack([x, y, torch.full_like(x, focal)], dim=-1) * stretch[:, None],
        quats=torch.nn.functional.normalize(torch.randn(count, 4, generator=generator)),
        log_scales=radii.log()[:, None].repeat(1, 3),
        opacity_logits=torch.zeros(count),
        sh0=rgb_to_sh(picture.reshape(-1, 3)[pixels])[:, None],
        shN=torch.zeros(count, 0, 3),
    )


def _shares(picture: Tensor) -> Tensor:
    """float64 [H * W] that sums to 1, and is larger where the picture differs from its blur."""

    def blurred(planes: Tensor) -> Tensor:
        return avg_pool2d(planes, 5, stride=1, padding=2, count_include_pad=False)

    planes = picture.permute(2, 0, 1)
    detail = (
        blurred((planes - blurred(planes)).abs().sum(0, keepdim=True)).double().flatten() + 1e-6
    )
    # NumPy's sum, as torch's varies with the number of threads.
    return _EVEN_SHARE / len(detail) + (1 - _EVEN_SHARE) * detail / float(detail.numpy().sum())
