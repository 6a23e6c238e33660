"""A run's losses, image modules, densifier and schedule: the caller's, or the built-in ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from splatwise.captures import View
from splatwise.core.errors import InputError
from splatwise.core.ranks import Ranks
from splatwise.priors.depth import Priors
from splatwise.training.adam import ModuleAdam
from splatwise.training.appearance.base import ImageModule
from splatwise.training.appearance.corrections import Exposure, PoseRefinement
from splatwise.training.appearance.matting import ImageCircle, Matting
from splatwise.training.appearance.transients import Transients
from splatwise.training.background.sky import Sky
from splatwise.training.component import ImageComponent, Stateful
from splatwise.training.config import TrainConfig
from splatwise.training.densify.base import Densifier
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.densify.strategy import Strategy, StrategyDensifier
from splatwise.training.losses.base import Loss, PhotometricLoss
from splatwise.training.losses.depth import DepthLoss
from splatwise.training.losses.surface import DepthDistortion, NormalConsistency, ThinSurfaces
from splatwise.training.plan import Plan
from splatwise.training.recipes import RECIPES
from splatwise.training.schedules import Schedule

_NORMAL_WEIGHT, _DISTORTION_WEIGHT = 0.05, 0.01  # gsplat's, for 2DGS


@dataclass(frozen=True)
class OwnParts:
    """As `Trainer` was given them."""

    losses: Sequence[Loss] | None = None
    modules: Sequence[ImageModule] = ()
    densifier: Densifier | Strategy | None = None
    schedule: Schedule | None = None

    def check(self, config: TrainConfig) -> None:
        for name, given, kinds in [
            *(("losses", x, (Loss,)) for x in self.losses or ()),
            *(("modules", x, (ImageModule,)) for x in self.modules),
            *(("densifier", x, (Densifier, Strategy)) for x in [self.densifier] if x is not None),
            *(("schedule", x, (Schedule,)) for x in [self.schedule] if x is not None),
        ]:
            if isinstance(given, type) or not isinstance(given, kinds):
                expected = " or ".join(f"splatwise.{kind.__name__}" for kind in kinds)
                raise TypeError(f"{name} has {given!r}; expected an instance of {expected}")
        if self.losses is not None and not self.losses:
            raise InputError("losses is empty; leave it out for the usual PhotometricLoss")
        if self.losses and config.ssim_weight != TrainConfig.ssim_weight:
            raise InputError("ssim_weight has no effect with losses; give it to PhotometricLoss")
        if self.densifier is not None and Ranks.current().count > 1:
            raise InputError("a densifier of your own runs in one process; ranks cannot share it")

    def names(self) -> list[str]:
        """Their classes, by which a checkpoint knows them again."""
        parts = *(self.losses or ()), *self.modules, self.densifier, self.schedule
        return [type(part).__name__ for part in parts if part is not None]


class Parts:
    def __init__(
        self,
        own: OwnParts,
        config: TrainConfig,
        plan: Plan,
        views: Sequence[View],
        points: Tensor,  # [P, 3], where the Gaussians start
        matting: Matting,
        priors: Priors | None,
        device: torch.device,
        sky: Sky | None = None,
        *,
        thin: bool = False,  # whether to add `ThinSurfaces`
    ) -> None:
        recipe, ranks = RECIPES[config.strategy], Ranks.current()
        cameras = [view.camera for view in views]
        self.any_own, self.has_own_densifier = bool(own.names()), own.densifier is not None
        self.schedule = own.schedule or recipe.schedule_for(plan, config.model == "2dgs")
        if isinstance(own.densifier, Strategy):
            self.densifier: Densifier = StrategyDensifier(own.densifier, device)
        else:
            seed = config.seed ^ ranks.own
            self.densifier = own.densifier or recipe.densifier(
                FreeSpace(cameras, points, sky), seed
            )
        self.schedule.plan = plan
        self.densifier.plan = replace(plan, max_gaussians=ranks.share(plan.max_gaussians))

        self.exposure = Exposure(plan, config.lr.exposure) if config.exposure else None
        self.poses = (
            PoseRefinement(plan, config.lr.poses, cameras, points) if config.refine_poses else None
        )
        circle = ImageCircle() if any(camera.fisheye for camera in cameras) else None
        built_in = [x for x in (self.poses, circle, self.exposure) if x is not None]
        solid = keeps_solid(own, config, plan)
        self.modules = matting.around(*built_in, *own.modules, seed=config.seed, solid=solid)
        self.modules += [Transients()] if config.robust else []
        self.losses = [*(own.losses or [PhotometricLoss(config.ssim_weight)])]
        self.losses += _geometry_losses(config, plan, views, priors)
        self.losses += [ThinSurfaces()] if thin else []

        # Each by the start of its arrays' names in a checkpoint.
        corrections = {"exposure_": self.exposure, "pose_": self.poses}
        self.built_in_state = {name: x for name, x in corrections.items() if x is not None}
        self.own_state: dict[str, Stateful] = {
            "densifier/": self.densifier,
            "schedule/": self.schedule,
        }
        self._learned: list[tuple[ImageComponent, ModuleAdam]] = []
        components: dict[str, Sequence[ImageComponent]] = {
            "losses": own.losses or (),
            "modules": own.modules,
        }
        for kind, given in components.items():
            for number, component in enumerate(given):
                self._learned.append((component.to(device), adam := ModuleAdam(component)))
                self.own_state |= {f"{kind}/{number}/": component, f"adam/{kind}/{number}/": adam}

    def after_step(self, step: int) -> None:
        """Update what the losses and modules learn."""
        for component, adam in self._learned:
            adam.step(component.lr)
        for component in (*self.modules, *self.losses):
            component.after_step(step)


def keeps_solid(own: OwnParts, config: TrainConfig, plan: Plan) -> bool:
    """A module or a loss of the caller's may put something of its own behind the model."""
    return RECIPES[config.strategy].solid and plan.revision > 1 and not (own.modules or own.losses)


def _geometry_losses(
    config: TrainConfig, plan: Plan, views: Sequence[View], priors: Priors | None
) -> list[Loss]:
    losses: list[Loss] = []
    if priors and (weight := given_or(config.depth_weight, 1.0)):
        losses.append(DepthLoss(priors, views, weight))
    flat = config.model == "2dgs"
    if weight := given_or(config.normal_weight, flat * _NORMAL_WEIGHT):
        if any(view.camera.fisheye for view in views):
            raise InputError("the normal loss needs pinhole photos; these have a wide fisheye lens")
        losses.append(NormalConsistency(weight))
    if weight := given_or(config.distortion_weight, flat * _DISTORTION_WEIGHT):
        losses.append(DepthDistortion(weight / plan.scene_scale))
    return losses


def given_or(value: float | None, default: float) -> float:
    return default if value is None else value
