"""All that training changes, and the step that changes it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from splatwise.backends import backend_for, home_device
from splatwise.backends.families import FAMILIES
from splatwise.backends.interface import Backend, FusedBackend
from splatwise.backends.state import State
from splatwise.backends.stepping import Raw
from splatwise.captures import Camera, View
from splatwise.core.errors import InputError
from splatwise.core.splats import Splats, with_sh_degree
from splatwise.priors.depth import Priors
from splatwise.training.appearance.corrections import Corrections, Exposures, Poses
from splatwise.training.appearance.targets import background_of, ignores_masked, target_of
from splatwise.training.config import TrainConfig
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.losses.depth import DepthLoss, depth_weight
from splatwise.training.model import Model, as_splats, named
from splatwise.training.plan import Plan
from splatwise.training.recipes.base import Recipe
from splatwise.training.recipes.budget import BudgetRecipe
from splatwise.training.recipes.gsplat import DefaultRecipe, MCMCRecipe
from splatwise.training.step.autograd import autograd_step
from splatwise.training.step.backend_selection import beyond_fused
from splatwise.training.step.fused import fused_step
from splatwise.training.step.inputs import StepInputs, StepResult, Target
from splatwise.training.step.shards import Banded, Ranks

_RECIPES: dict[str, type[Recipe]] = {
    "budget": BudgetRecipe,
    "default": DefaultRecipe,
    "mcmc": MCMCRecipe,
}
_NORMAL_WEIGHT, _DISTORTION_WEIGHT = 0.05, 0.01  # gsplat's
_SURFACES_FROM = 0.5  # of the run; before that, the depth is too rough to learn normals from


class TrainState:
    """On several ranks, `model` is this rank's share, and every rank makes the same calls."""

    def __init__(
        self,
        start: Splats,
        views: Sequence[View],
        config: TrainConfig,
        plan: Plan,
        priors: Priors | None = None,
    ) -> None:
        self._views, self._config, self._plan, self._priors = views, config, plan, priors
        self._ranks = ranks = Ranks.current()
        if config.model == "2dgs" and ranks.count > 1:
            raise InputError("a 2dgs model trains in one process; it cannot be shared by ranks")
        self._device = home_device()
        if ranks.count > 1 and (self._device.type != "cpu" or hasattr(self._backend(), "hold")):
            raise InputError("a model on a GPU trains in one process; it cannot be shared by ranks")
        cameras = [view.camera for view in views]
        self._unfused = beyond_fused(config, views)
        self._pixels = max(camera.width * camera.height for camera in cameras)
        self._total, self._first_degree = len(start), start.sh_degree
        cap = ranks.share(plan.max_gaussians)
        self._recipe = _RECIPES[config.strategy](
            replace(config, seed=config.seed ^ ranks.own),
            replace(plan, max_gaussians=cap),
            FreeSpace(cameras, start.means),
        )
        self._exposures = Exposures(len(views), config.lr.exposure) if config.exposure else None
        self._poses = None
        if config.refine_poses:
            self._poses = Poses(cameras, start.means, plan.scene_scale, config.lr.poses)
        rows = ranks.deal(len(start))
        own = as_splats({name: x[rows] for name, x in named(start).items()}, start.origin)
        self.model = Model.of(with_sh_degree(own, config.sh_degree).to(self._device), cap)

    def __len__(self) -> int:
        """The Gaussians of all ranks."""
        return self._total

    def describe(self) -> str:
        """One line on which step this run takes, and why."""
        backend = self._backend()
        where = backend.name + (f", {self._ranks.count} ranks" if self._ranks.count > 1 else "")
        kind, _, variant = backend.name.partition(":")
        gpus = FAMILIES[kind].devices(variant) if kind in ("cuda", "webgpu") else {}
        device = torch.empty(0, device=self._device).device  # with its index
        where = f"({where}) on {gpus[device]}" if gpus else f"({where})"
        if reasons := self._beyond_fused():
            return f"The slower autograd step {where}, because of {' and '.join(reasons)}."
        return f"The fused step {where}."

    def wanted(self, step: int) -> list[tuple[int, tuple[int, int]]]:
        """The views that a step learns from, each with its width and height."""
        batch, factor = self._config.batch_size, self._recipe.resolution(step)
        chosen = []
        for draw in range(step * batch, (step + 1) * batch):
            epoch, turn = divmod(draw, len(self._views))  # all in turn, shuffled for each pass
            order = np.random.default_rng([self._config.seed, epoch]).permutation(len(self._views))
            camera = self._views[order[turn]].camera
            size = max(round(factor * camera.width), 1), max(round(factor * camera.height), 1)
            chosen.append((int(order[turn]), size))
        return chosen

    def step(self, step: int, photos: Sequence[Tensor]) -> StepResult:
        """Learn from the `wanted` photos: uint8 [H, W, 3], or [H, W, 4] with masks or alpha."""
        inputs, ranks = self._inputs(step, photos), self._ranks
        backend = self._backend()
        if self._beyond_fused():
            result = autograd_step(backend, self.model, inputs, ranks.count)
        else:
            fused = cast(FusedBackend, backend)
            fused = cast(FusedBackend, Banded(fused, ranks)) if ranks.count > 1 else fused
            result = fused_step(fused, self.model, inputs)
        for corrections in self._corrections().values():
            corrections.learn(step / self._plan.steps)
        self._recipe.after_step(step, self.model)
        self._total, not_finite = ranks.collect(len(self.model), result.not_finite).sum(0).tolist()
        return StepResult(result.loss, not_finite)

    def splats(self) -> Splats:
        """A copy of the whole model as it stands, on the CPU."""
        own = named(self.model.splats())
        whole = dict(zip(own, self._ranks.join(list(own.values())), strict=True))
        return as_splats(whole, self.model.origin).to("cpu")

    def cameras(self) -> list[Camera]:
        """Each view's camera, with its refined pose if poses are being refined."""
        cameras = [view.camera for view in self._views]
        if self._poses is None:
            return cameras
        return [self._poses.refined(index, camera) for index, camera in enumerate(cameras)]

    def gains(self) -> Tensor:
        """The factors [views, 3] from the model's red, green and blue to each photo's."""
        if self._exposures is None:
            return torch.ones(len(self._views), 3)
        return self._exposures.state["values"].exp()

    def arrays(self) -> Iterator[tuple[str, Tensor]]:
        """The whole state, for a checkpoint. The next step may change these tensors.

        Each is fetched as it is asked for, and only the first rank gets the Gaussians.
        """
        for name in State._fields:
            yield name, self._ranks.to_first(self.model.read(name))
        yield "shares", self._ranks.collect(len(self.model))[:, 0]
        yield from self._correction_arrays().items()

    def restore(self, read: Callable[[str], Tensor]) -> None:
        """Exact on as many ranks as saved the state. On others, the Gaussians are dealt anew."""
        shares, rank = read("shares").tolist(), self._ranks.own
        self._total = sum(shares)
        if len(shares) == self._ranks.count:
            rows = slice(sum(shares[:rank]), sum(shares[: rank + 1]))
        else:
            rows = self._ranks.deal(self._total)
        self.model.restore(lambda name: read(name)[rows])
        for name, x in self._correction_arrays().items():
            x.copy_(read(name))

    def _correction_arrays(self) -> dict[str, Tensor]:
        kinds = self._corrections().items()
        return {f"{kind}_{name}": x for kind, rows in kinds for name, x in rows.state.items()}

    def _corrections(self) -> dict[str, Corrections]:
        kinds = {"exposure": self._exposures, "pose": self._poses}
        return {name: kind for name, kind in kinds.items() if kind is not None}

    def _beyond_fused(self) -> list[str]:
        backend, reasons = self._backend(), self._unfused
        if hasattr(backend, "fits"):
            return reasons + ["the device's limits"] * (not backend.fits(len(self), self._pixels))
        return reasons + ["the back end"] * (not hasattr(backend, "backward_and_step"))

    def _backend(self) -> Backend:
        return backend_for(torch.empty(0, device=self._device))

    def _is_resident(self) -> bool:
        """Whether the back end keeps the state and the photos in memory of its own."""
        return hasattr(self._backend(), "hold") and not self._beyond_fused()

    @torch.enable_grad()
    def _inputs(self, step: int, photos: Sequence[Tensor]) -> StepInputs:
        config, recipe = self._config, self._recipe
        chosen = zip(self.wanted(step), photos, strict=True)
        inputs = StepInputs(
            tuple(
                self._target(draw, index, size, photo)
                for draw, ((index, size), photo) in enumerate(chosen, step * config.batch_size)
            ),
            recipe.update(step, len(self)),
            max(recipe.sh_degree(step), self._first_degree),
            config.ssim_weight,
            config.antialiased,
            recipe.absgrad(step),
            self._plan.scene_scale,
        )
        if not self.model.flat or step < _SURFACES_FROM * self._plan.steps:
            return inputs
        normal, distortion = config.normal_weight, config.distortion_weight
        return replace(
            inputs,
            normal_weight=_NORMAL_WEIGHT if normal is None else normal,
            distortion_weight=_DISTORTION_WEIGHT if distortion is None else distortion,
        )

    def _target(self, draw: int, index: int, size: tuple[int, int], photo: Tensor) -> Target:
        camera = self._views[index].camera.resized(*size)
        if self._poses is not None:
            camera = self._poses.learning(index, camera)
        background = background_of(self._config, draw)
        if self._is_resident():
            gains = None if self._exposures is None else self._exposures.gains(index)
            return Target(camera, photo, background, raw=Raw(ignores_masked(self._config), gains))
        expose = None if self._exposures is None else self._exposures.appearance(index)
        sent = photo.to(self._device, non_blocking=True)
        target = target_of(camera, sent, self._config, background, expose)
        view, done = self._views[index], draw // self._config.batch_size / self._plan.steps
        weight = depth_weight(self._config.depth_weight, done)
        if weight and self._priors and view in self._priors.fits:
            return replace(target, depth_loss=DepthLoss.of(self._priors, view, photo, weight))
        return target
