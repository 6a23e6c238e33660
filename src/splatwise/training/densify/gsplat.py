"""gsplat's two strategies, fitted to a run's length and to the scene's size.

They go by the statistics that the kernels gather, so between rounds a GPU keeps the model.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import cast

import numpy as np
import torch

from splatwise.backends import home_device
from splatwise.backends.state import COLUMNS, from_rows
from splatwise.backends.step import ScreenSplats
from splatwise.core.camera import Camera
from splatwise.core.morton import morton_order
from splatwise.strategy import DefaultStrategy, MCMCStrategy
from splatwise.strategy.base import Optimizers, Params
from splatwise.strategy.ops import inject_noise_to_position
from splatwise.training.densify.base import Densifier
from splatwise.training.densify.floaters import FreeSpace
from splatwise.training.densify.strategy import as_parameters, noise_rate
from splatwise.training.model import GaussianModel
from splatwise.training.schedules import shortened

_LONG_RUN = 15_000  # steps; only from here is there time to recover from opacity resets
_MIN_REFINE_EVERY = 25  # steps; fewer give too noisy a mean gradient to grow by


class _GsplatDensifier(Densifier):
    allows_lazy_adam = False

    def __init__(self, free_space: FreeSpace, seed: int) -> None:
        self._free_space, self._seed = free_space, seed

    def observe(
        self, rates: Mapping[str, float], cameras: Sequence[Camera], screens: Sequence[ScreenSplats]
    ) -> None:
        self._rates = rates

    @property
    def _refine_every(self) -> int:
        return max(shortened(100, self.plan), _MIN_REFINE_EVERY)

    def _generator(self, step: int) -> torch.Generator:
        (seed,) = np.random.SeedSequence([self._seed, step]).generate_state(1)
        return torch.Generator(home_device()).manual_seed(int(seed))

    @contextmanager
    def _round(self, model: GaussianModel, step: int) -> Iterator[tuple[Params, Optimizers]]:
        with as_parameters(model, self._rates, step) as editable:
            yield editable
        editable[0].clear()  # the strategy's copy of the model
        editable[1].clear()
        model.reset_statistics()
        model.select(morton_order(model["means"]))

    def _remove_floaters(self, model: GaussianModel, step: int) -> None:
        """The last quarter of a run is left to mend what their removal uncovers."""
        if step % 100 == 99 and 4 * step < 3 * self.plan.steps:
            floaters = self._free_space.floaters(model.read("values")[:, COLUMNS["means"]])
            if floaters.any() and not floaters.all():
                model.select(~floaters)


class DefaultDensifier(_GsplatDensifier):
    @cached_property
    def strategy(self) -> DefaultStrategy:
        return DefaultStrategy(
            refine_start_iter=shortened(500, self.plan),
            refine_stop_iter=self.plan.steps // 2,
            refine_every=self._refine_every,
            # Also when oversized Gaussians start to be pruned. Any sooner would leave holes.
            reset_every=3000,
            reset_opacities=self.plan.steps >= _LONG_RUN,
        )

    def after_step(self, model: GaussianModel, step: int) -> None:
        if _is_round(self.strategy, step):
            grad2d, drawn = model.grad2d.clone(), model.times_drawn.clone()
            # Each Gaussian that grows adds one, so only as many may ask as there is room for.
            ranking = (grad2d / drawn.clamp(min=1)).argsort(descending=True, stable=True)
            grad2d[ranking[max(self.plan.max_gaussians - len(model), 0) :]] = 0
            state = self.strategy.initialize_state(self.plan.scene_scale, self._generator(step))
            with self._round(model, step) as editable:
                self.strategy._refine(*editable, state | {"grad2d": grad2d, "count": drawn}, step)
        self._remove_floaters(model, step)


class MCMCDensifier(_GsplatDensifier):
    @property
    def strategy(self) -> MCMCStrategy:
        return MCMCStrategy(
            cap_max=self.plan.max_gaussians,
            refine_start_iter=shortened(500, self.plan),
            refine_stop_iter=self.plan.steps * 5 // 6,
            refine_every=self._refine_every,
        )

    def after_step(self, model: GaussianModel, step: int) -> None:
        generator = self._generator(step)
        if _is_round(self.strategy, step):
            with self._round(model, step) as editable:
                self.strategy._refine(*editable, self.strategy.initialize_state(generator), step)
        strength = self.strategy.noise_lr * noise_rate(self._rates, self.plan.scene_scale)
        with model.editing("values") as values:
            views = from_rows(values, values.new_empty(len(values), 3, 0), 0)
            inject_noise_to_position(cast(Params, views), {}, {}, strength, generator)
        self._remove_floaters(model, step)


def _is_round(strategy: DefaultStrategy | MCMCStrategy, step: int) -> bool:
    in_season = strategy.refine_start_iter < step < strategy.refine_stop_iter
    return in_season and step % strategy.refine_every == 0
