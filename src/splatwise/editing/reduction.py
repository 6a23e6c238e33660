"""Fewer Gaussians: keeping those that matter most to the picture, and refitting them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from splatwise.backends import backend_for, home_device
from splatwise.backends.state import Update, rates_row
from splatwise.captures.photos import bounded
from splatwise.core.camera import Camera
from splatwise.core.morton import morton_order
from splatwise.core.progress import each
from splatwise.core.splats import Splats
from splatwise.editing.poses import poses_of
from splatwise.rendering.render import ActivatedSplats
from splatwise.training.appearance.matting import Background
from splatwise.training.losses.base import PhotometricLoss
from splatwise.training.model import GaussianModel
from splatwise.training.plan import Plan
from splatwise.training.sample import Sample
from splatwise.training.schedules import Schedule
from splatwise.training.step import StepInputs, train_step

_SIDE = 800  # pixels; no view that judges Gaussians is larger
_VIEWS = 100  # nor are there more
_ROUNDS = 4  # of pruning, since a Gaussian matters more once its neighbours have gone
_SHOWN = 0.05  # of a pixel: the least that a Gaussian covers in a photo that shows it
_STEPS = 3000  # for a model of `_USUAL` Gaussians; a larger one takes more
_USUAL = 40_000
_PRUNING = 0.4  # the share of fine-tuning in which it is done
_NEIGHBOURS = 4  # cameras, towards which a made-up view may lie


def photos_showing(splats: Splats, cameras: Sequence[Camera], scale: float) -> Tensor:
    """[N]: in how many of the views each Gaussian shows, and is not hidden behind others."""
    ones = torch.ones(len(splats), device=home_device(), requires_grad=True)
    model = ActivatedSplats(replace(splats.to(ones.device), attributes={"one": ones}))
    counts = torch.zeros_like(ones, dtype=torch.int32)
    for camera in each("Looking", [*map(_bounded, cameras)]):
        drawn = model.render(camera, ["one"], None, scale).attributes["one"]
        (weights,) = torch.autograd.grad(drawn, ones, torch.ones_like(drawn))
        counts += weights > _SHOWN
    return counts.cpu()


def importance(splats: Splats, cameras: Sequence[Camera], scale: float) -> Tensor:
    """[N]: the squared change in all the views if each Gaussian went, to first order.

    One backward pass gives it for all at once: against random signs, the square of a sum over the
    pixels is on average the sum of their squares (Hutchinson's estimator).
    """
    logits = splats.opacity_logits.detach().to(home_device()).clamp(max=10).requires_grad_()
    model = ActivatedSplats(replace(splats.to(logits.device), opacity_logits=logits))
    generator, totals = torch.Generator().manual_seed(0), torch.zeros_like(logits)
    for camera in map(_bounded, cameras[:: -(-len(cameras) // _VIEWS)]):
        behind = torch.rand(3, generator=generator)  # or a dark Gaussian would seem to do nothing
        color = model.render(camera, ["color"], behind, scale).color
        signs = torch.empty(color.shape).bernoulli_(generator=generator).sub_(0.5).to(color)
        totals += torch.autograd.grad(color, logits, signs, retain_graph=True)[0].square()
    return (totals / logits.detach().neg().sigmoid().square()).nan_to_num().cpu()


def pruned(splats: Splats, count: int, cameras: Sequence[Camera], scale: float) -> Splats:
    for size in each("Pruning", _sizes(len(splats), count, _ROUNDS)):
        splats = splats[_best(importance(splats, cameras, scale), size)]
    return splats


def refitted(splats: Splats, count: int, cameras: Sequence[Camera], scale: float) -> Splats:
    """Pruned while it learns to look like the whole model, from these views and those between.

    The photos would teach it less: they are few, and they show what has been cropped away.
    """
    steps = round(_STEPS * math.sqrt(min(max(count / _USUAL, 0.01), 10)))
    sizes = _sizes(len(splats), count, 2 * _ROUNDS)
    prunings = {round(_PRUNING * steps * i / len(sizes)): x for i, x in enumerate(sizes)}
    ordered = splats[morton_order(splats.means)].to(home_device())
    whole, model = ActivatedSplats(ordered), GaussianModel(ordered)
    backend, schedule = backend_for(ordered.means), Schedule()
    schedule.plan = Plan(
        steps, count, scale, len(cameras), max(cameras[0].width, cameras[0].height)
    )
    views, background = _views_among(cameras), Background("random", 0, True)
    for step in each("Fine-tuning", range(steps)):
        if step in prunings:
            now = replace(model.splats(), staging=splats.staging)
            model.select(_best(importance(now, cameras, scale), prunings[step]).to(home_device()))
        rates = schedule.rates(step)
        rates["means"] *= scale
        inputs = StepInputs(
            [_sample(whole, next(views), scale, step)],
            [PhotometricLoss()],
            Update(step + 1, rates_row(rates), rates["shN"], beta1=0.7, beta2=0.99),
            splats.sh_degree,
            scale,
            modules=[background],
            antialiased=splats.staging.antialiased,
        )
        train_step(backend, model, inputs)
    return replace(model.splats().to("cpu"), staging=splats.staging)


@torch.no_grad()
def _sample(whole: ActivatedSplats, camera: Camera, scale: float, step: int) -> Sample:
    drawn = whole.render(camera, ["color", "alpha"], None, scale)
    rgba = torch.cat([drawn.color, drawn.alpha[..., None]], 2).clamp_(0, 1).mul_(255).round_()
    return Sample(camera, rgba.byte().cpu(), home_device(), step=step, serial=step)


def _views_among(cameras: Sequence[Camera]) -> Iterator[Camera]:
    """Endless views, each part of the way from a camera to one that is near it."""
    rng, poses = np.random.default_rng(0), poses_of(cameras)
    eyes, turns = poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3])
    places = np.hstack([eyes / (eyes.std(axis=0).max() or 1), poses[:, :3, 2], poses[:, :3, 1]])
    ranks = range(1, min(_NEIGHBOURS + 1, len(cameras)) + 1)
    near = np.asarray(KDTree(places).query(places, [*ranks])[1])
    while True:
        for i in rng.permutation(len(cameras)):
            j, share, pose = rng.choice(near[i]), rng.uniform(-0.25, 0.5), np.eye(4)
            pose[:3, :3] = (turns[i] * (turns[i].inv() * turns[j]) ** share).as_matrix()
            pose[:3, 3] = eyes[i] + share * (eyes[j] - eyes[i])
            yield replace(cameras[i], viewmat=torch.from_numpy(np.linalg.inv(pose)).float())


def _sizes(first: int, last: int, rounds: int) -> list[int]:
    return [round(last * (first / last) ** (1 - (i + 1) / rounds)) for i in range(rounds)]


def _best(scores: Tensor, count: int) -> Tensor:
    """Their ids, in the model's own order."""
    return scores.argsort(descending=True, stable=True)[:count].sort().values


def _bounded(camera: Camera) -> Camera:
    return camera.resized(*bounded((camera.width, camera.height), _SIDE))
