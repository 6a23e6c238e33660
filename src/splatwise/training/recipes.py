"""The built-in recipes: a schedule, a densifier, and the start and length that suit them."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from splatwise.captures import Capture, View
from splatwise.core.errors import InputError
from splatwise.core.memory import BYTES_PER_GAUSSIAN, total_memory
from splatwise.training.config import TrainConfig
from splatwise.training.coverage import Coverage
from splatwise.training.densify.base import Densifier
from splatwise.training.densify.budget import BudgetDensifier
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.densify.gsplat import DefaultDensifier, MCMCDensifier
from splatwise.training.plan import REVISION, USUAL_OVERLAP, Plan
from splatwise.training.schedules import (
    GSPLAT_STEPS,
    GsplatSchedule,
    MCMCSchedule,
    Revision1Schedule,
    Schedule,
    ShrinkingSchedule,
)

_SHARE_OF_MEMORY = 0.4  # for the Gaussians; the photos and the system need the rest

# Steps and Gaussians for ten million pixels of photos, with the usual overlap.
_QUALITIES = {"fast": (800, 35_000), "standard": (1570, 74_000), "best": (3400, 120_000)}
_MOST_RAISE, _RAISED_UP_TO = 2.5, 5.0  # a factor; tens of millions of pixels
_FEW = 50_000  # Gaussians, which cost little however small the photos are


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

    def schedule_for(self, plan: Plan, flat: bool) -> Schedule:
        if self.schedule is Schedule and plan.revision == 1:
            return Revision1Schedule()
        return ShrinkingSchedule() if self.schedule is Schedule and flat else self.schedule()

    def seed_size_for(self, plan: Plan) -> float:
        """Small seeds take many steps to close their gaps, so a shorter run starts with larger."""
        if self.steps is None or plan.revision == 1:
            return self.seed_size
        return math.pow(self.seed_size, min(plan.steps / self.steps, 1))

    def plan(
        self,
        capture: Capture,
        views: Sequence[View],
        config: TrainConfig,
        coverage: Coverage,
        given: int = 0,
    ) -> Plan:
        """There is room for the Gaussians `given` to start from, unless the config has a cap."""
        side = max(max(view.camera.width, view.camera.height) for view in views)
        if side > (config.max_size or side):
            raise InputError(f"max_size is under the photos' {side}; give it to load_capture too")
        pixels = sum(view.camera.width * view.camera.height for view in views)
        overlap = coverage.seen * len(views)
        size = _scene_size(pixels, overlap)
        steps, gaussians = _QUALITIES[config.quality]
        steps = config.steps or self.steps or round(steps * max(size, 0.25) ** 0.5)
        memory = total_memory()
        room = int(_SHARE_OF_MEMORY * memory / BYTES_PER_GAUSSIAN)
        bonus = min(max(size**-0.25, 1), 1.4)  # small photos have more detail in each pixel
        budget = round(gaussians * size**0.85 * bonus)
        # Seeds need room to split, but a dense cloud says nothing of what the photos can fix.
        budget = max(budget, min(2 * len(capture.points), max(2 * budget, _FEW)))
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
        spacing = math.sqrt(coverage.filled * pixels / (overlap * gaussians))
        return Plan(steps, gaussians, capture.scale, len(views), side, REVISION, overlap, spacing)


def _scene_size(pixels: int, overlap: float) -> float:
    """Tens of millions of pixels: about those that would show this scene with the usual overlap.

    Photos that overlap more repeat each other, though they fix finer detail. Those that overlap
    less each show more that is new, which is allowed for while the run stays short.
    """
    size, sparsity = pixels / 1e7, USUAL_OVERLAP / overlap
    if sparsity < 1:
        return size * math.sqrt(sparsity)
    return max(size, min(size * min(sparsity, _MOST_RAISE), _RAISED_UP_TO))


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
