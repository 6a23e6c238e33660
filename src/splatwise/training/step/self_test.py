"""Trying a back end against the reference, on a scene small enough to take a moment."""

import functools

import torch
from torch import Tensor

from splatwise.backends import backend_for, cuda, use_backend
from splatwise.backends.state import ROW, Update
from splatwise.core.camera import Camera
from splatwise.core.splats import Splats
from splatwise.ops.losses import photometric_loss
from splatwise.rendering.gaussians import rasterization
from splatwise.training.losses.base import PhotometricLoss
from splatwise.training.model import GaussianModel
from splatwise.training.sample import Sample
from splatwise.training.step import StepInputs, train_step

TOLERANCE = 3e-4  # relative norm; it allows for a blend that flips at alpha 1/255

_COUNT, _WIDTH, _HEIGHT = 300, 56, 40


def check(name: str, device: torch.device) -> tuple[str, bool]:
    """What came of a render with its gradients and of a step, and whether that is a failure."""
    try:
        if name.startswith("cuda"):
            cuda.platform.compile(cuda.sources_of(lambda: _results(name, device), device), device)
        got = _results(name, device)
    except RuntimeError as error:
        return f"FAILED: {error}", True
    errors = [(x - y).norm() / y.norm() for x, y in zip(got, _wanted(), strict=True)]
    worst = torch.stack(errors).max()
    if worst <= TOLERANCE:
        return f"ok, within {worst:.0e} of the reference", False
    return f"FAILED: differs from the reference by {worst:.0e}", True


@functools.cache
def _wanted() -> list[Tensor]:
    return _results("reference", torch.device("cpu"))


def _results(name: str, device: torch.device) -> list[Tensor]:
    splats, camera, photo = _scene()
    given = splats.to(device), camera, photo.to(device)
    with use_backend(name):
        return [x.detach().cpu().double() for x in (*_render(*given), *_step(*given))]


def _scene() -> tuple[Splats, Camera, Tensor]:
    random = torch.Generator().manual_seed(0)

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(shape, generator=random, dtype=torch.float32)

    means, quats = uniform(-1, 1, _COUNT, 3), uniform(-1, 1, _COUNT, 4)
    log_scales, logits = uniform(-4, -1.5, _COUNT, 3), uniform(-2, 2, _COUNT)
    sh0, shN = uniform(-1, 1, _COUNT, 1, 3), uniform(-0.3, 0.3, _COUNT, 15, 3)
    viewmat = means.new_tensor([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 3], [0, 0, 0, 1]])
    K = means.new_tensor([[_WIDTH, 0, _WIDTH / 2], [0, _WIDTH, _HEIGHT / 2], [0, 0, 1]])
    splats = Splats(means, quats, log_scales, logits, sh0, shN)
    return splats, Camera(viewmat, K, _WIDTH, _HEIGHT), uniform(0, 256, _HEIGHT, _WIDTH, 3).byte()


@torch.enable_grad()
def _render(splats: Splats, camera: Camera, photo: Tensor) -> list[Tensor]:
    """The image, its loss, and the gradients of that."""
    sizes, opacities = splats.log_scales.exp(), splats.opacity_logits.sigmoid()
    fields = splats.means, splats.quats, sizes, opacities, torch.cat([splats.sh0, splats.shN], 1)
    means, quats, scales, opacities, colors = leaves = [x.clone().requires_grad_() for x in fields]
    with torch.no_grad():  # a shader compiler may have assumed that every number is finite
        opacities[0], colors[1, 5], scales[2], quats[3] = torch.nan, torch.nan, torch.inf, 0
    viewmats, Ks = (x[None].to(means) for x in (camera.viewmat, camera.K))
    image, _, _ = rasterization(
        means, quats, scales, opacities, colors, viewmats, Ks, _WIDTH, _HEIGHT, sh_degree=3
    )
    loss = photometric_loss(image[0], photo.float() / 255)
    return [image, loss, *torch.autograd.grad(loss, leaves)]


def _step(splats: Splats, camera: Camera, photo: Tensor) -> list[Tensor]:
    """The loss of a first step of training, and the moments and statistics after it."""
    model, sample = GaussianModel(splats), Sample(camera, photo.cpu(), splats.means.device)
    update = Update(1, torch.ones(ROW, dtype=torch.float32), 1.0)
    inputs = StepInputs([sample], [PhotometricLoss()], update, 3, scene_scale=1.0, absgrad=True)
    result = train_step(backend_for(splats.means), model, inputs)
    state = model.state
    return [
        torch.tensor(result.loss),
        state.moments[:, 0],
        state.sh_moments[:, 0],
        state.statistics,
    ]
