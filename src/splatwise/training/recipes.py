"""The built-in recipes: a schedule, a densifier, and the start and length that suit them."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from splatwise.captures import Capture, View
from splatwise.core.errors import InputError
from splatwise.core.memory import BYTES_PER_GAUSSIAN, total_memory
from splatwise.training.config import TrainConfig
from splatwise.training.densify.base import Densifier
from splatwise.training.densify.budget import BudgetDensifier
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.densify.gsplat import DefaultDensifier, MCMCDensifier
from splatwise.training.plan import Plan
from splatwise.training.schedules import GSPLAT_STEPS, GsplatSchedule, MCMCSchedule, Schedule

_SHARE_OF_MEMORY = 0.4  # for the Gaussians; the photos and the system need the rest

# Steps and Gaussians for ten million pixels of photos.
_QUALITIES = {"fast": (900, 40_000), "standard": (1700, 85_000), "best": (4500, 220_000)}


@dataclass(frozen=True)
class Recipe:
    schedule: Callable[[], Schedule]
    densifier: Callable[[FreeSpace, int], Densifier]  # from the seed too
    steps: int | None = None  # or else by the quality
    has_budget: bool = True  # or else the gradients say how far it grows, and memory is the limit
    regularization: float = 0.0  # the weight of the mean opacity, and that of the mean scale
    solid: bool = False  # whether a random background keeps the model opaque
    seed_opacity: float = 0.1
    seed_size: float = 1.0  # times the distance between seed points

    def seed_size_for(self, plan: Plan) -> float:
        """Small seeds take many steps to close their gaps, so a shorter run starts with larger."""
        if self.steps is None or plan.revision == 1:
            return self.seed_size
        return math.pow(self.seed_size, min(plan.steps / self.steps, 1))

    def plan(
        self, capture: Capture, views: Sequence[View], config: TrainConfig, given: int = 0
    ) -> Plan:
        """More pixels show more detail, but photos overlap, so both grow more slowly than they.

        There is always room for the Gaussians `given` to start from, unless the config has a cap.
        """
        side = max(max(view.camera.width, view.camera.height) for view in views)
        if side > (config.max_size or side):
            raise InputError(f"max_size is under the photos' {side}; give it to load_capture too")
        size = sum(view.camera.width * view.camera.height for view in views) / 1e7
        steps, gaussians = _QUALITIES[config.quality]
        steps = config.steps or self.steps or round(steps * max(size, 0.25) ** 0.5)
        memory = total_memory()
        room = int(_SHARE_OF_MEMORY * memory / BYTES_PER_GAUSSIAN)
        budget = max(round(gaussians * size**0.85), 2 * len(capture.points))
        gaussians = config.max_gaussians or max(
            min(budget, room) if self.has_budget else room, given
        )
        if self.has_budget and gaussians * BYTES_PER_GAUSSIAN > memory:
            warnings.warn(
                f"growing to {gaussians:,} Gaussians takes about "
                f"{gaussians * BYTES_PER_GAUSSIAN / 1e9:,.0f} GB, and this machine has "
                f"{memory / 1e9:,.0f}; lower max_gaussians",
                stacklevel=1,
            )
        return Plan(steps, gaussians, capture.scale, len(views), side)


RECIPES = {
    "budget": Recipe(Schedule, lambda free_space, _: BudgetDensifier(free_space), solid=True),
    "default": Recipe(GsplatSchedule, DefaultDensifier, GSPLAT_STEPS, has_budget=False),
    # It starts small and half opaque, or the noise would scatter the Gaussians at once.
    "mcmc": Recipe(
        MCMCSchedule,
        MCMCDensifier,
        GSPLAT_STEPS,
        regularization=0.01,
        seed_opacity=0.5,
        seed_size=0.1,
    ),
}
