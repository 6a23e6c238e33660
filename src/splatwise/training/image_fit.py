"""Fitting Gaussians to one picture, by the same step that trains a scene.

The camera's focal length is also its distance from the Gaussians, so a unit is about a pixel.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from splatwise.backends import backend_for
from splatwise.backends.state import Update, rates_row
from splatwise.core.camera import Camera
from splatwise.core.splats import Splats, rgb_to_sh
from splatwise.rendering.render import render
from splatwise.training.losses.base import PhotometricLoss
from splatwise.training.model import GaussianModel
from splatwise.training.sample import Sample
from splatwise.training.step import StepInputs, train_step

_RATES = {"means": 0.1, "quats": 2e-2, "scales": 2e-2, "opacities": 4e-2, "sh0": 2e-2}
_LAST_RATE = 0.02  # of the first
_DEPTH_SPREAD = 0.2  # of the distance: wide, so that a step seldom swaps two Gaussians
_EVEN_SHARE = 0.4  # of the Gaussians are spread evenly; the rest go where there is detail


class ImageFit:
    """Position, rotation, scale, opacity and colour are all free."""

    def __init__(self, pixels: Tensor, gaussians: int, steps: int, seed: int) -> None:
        """`pixels` is uint8 [H, W, 3]."""
        height, width, _ = pixels.shape
        self._distance = focal = 2.0 * max(width, height)
        K = torch.tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        self._camera, self._pixels, self._steps = (
            Camera(torch.eye(4), K, width, height),
            pixels,
            steps,
        )
        start = _scatter(pixels / 255, gaussians, focal, seed)
        self.model, self._backend = GaussianModel(start), backend_for(start.means)
        spacing = math.sqrt(width * height / gaussians)
        self._rates = rates_row(_RATES | {"means": _RATES["means"] * spacing})

    def step(self, step: int) -> float:
        """Take the step of this number, from 0, and return the loss before it."""
        fall = (1 + math.cos(math.pi * step / self._steps)) / 2
        update = Update(step + 1, self._rates * (_LAST_RATE + (1 - _LAST_RATE) * fall), 0.0)
        sample = Sample(self._camera, self._pixels, self._pixels.device)
        inputs = StepInputs([sample], [PhotometricLoss()], update, 0, self._distance)
        return train_step(self._backend, self.model, inputs).loss

    @torch.no_grad()
    def render(self) -> Tensor:
        """[H, W, 3], from 0 to 1."""
        splats, scale = self.model.splats(), self._distance
        return render(splats, self._camera, planes=["color"], scene_scale=scale).color.clamp(0, 1)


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
