"""The two recipes of gsplat's example trainer, fitted to a run's length and to the scene's size."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from types import SimpleNamespace
from typing import cast

import numpy as np
import torch

from splatwise.backends import home_device
from splatwise.backends.state import COLUMNS, Skipped, Statistic, Update
from splatwise.core.morton import morton_order
from splatwise.strategy import DefaultStrategy, MCMCStrategy
from splatwise.strategy.base import Optimizers, Params
from splatwise.strategy.ops import inject_noise_to_position
from splatwise.training.model import Model, from_rows
from splatwise.training.recipes.base import Recipe

_FULL_RUN = 7000  # steps; shorter runs go through the same stages in proportion
_LONG_RUN = 15_000  # steps; only from here is there time to recover from opacity resets
_MIN_REFINE_EVERY = 25  # steps; fewer give too noisy a mean gradient to grow by
_EDITED = ("means", "quats", "scales", "opacities")  # what a strategy reads and changes


class _GsplatRecipe(Recipe):
    _regularisation = 0.0  # the weight of the mean opacity, and that of the mean scale

    def sh_degree(self, step: int) -> int:
        return min(step // self._shortened(1000), self.config.sh_degree)

    def update(self, step: int, gaussians: int) -> Update:
        rates = {
            "means": (1.6e-4, 0.01 ** (step / self.plan.steps)),
            "quats": (1e-3, 1),
            "scales": (5e-3, 1),
            "opacities": (5e-2, 1),
            "sh0": (2.5e-3, 1),
            "shN": (2.5e-3 / 20, 1),
        }
        weight = self._regularisation
        return self._update(step, gaussians, rates, Skipped.STEPPED, weight, weight)

    def _shortened(self, steps: int) -> int:
        return max(1, round(steps * min(1, self.plan.steps / _FULL_RUN)))

    @property
    def _refine_every(self) -> int:
        return max(self._shortened(100), _MIN_REFINE_EVERY)

    def _generator(self, step: int) -> torch.Generator:
        (seed,) = np.random.SeedSequence([self.config.seed, step]).generate_state(1)
        return torch.Generator(home_device()).manual_seed(int(seed))

    def _remove_floaters(self, step: int, model: Model) -> None:
        """The last quarter of a run is left to mend what their removal uncovers."""
        if step % 100 == 99 and 4 * step < 3 * self.plan.steps:
            floaters = self.free_space.floaters(model.read("values")[:, COLUMNS["means"]])
            if floaters.any() and not floaters.all():
                model.select((~floaters).nonzero()[:, 0])


class DefaultRecipe(_GsplatRecipe):
    @cached_property
    def strategy(self) -> DefaultStrategy:
        return DefaultStrategy(
            refine_start_iter=self._shortened(500),
            refine_stop_iter=self.plan.steps // 2,
            refine_every=self._refine_every,
            # Also when oversized Gaussians start to be pruned. Any sooner would leave holes.
            reset_every=3000,
            reset_opacities=self.plan.steps >= _LONG_RUN,
        )

    def after_step(self, step: int, model: Model) -> None:
        if _is_round(self.strategy, step):
            grad2d, drawn = model.state.statistics[:, [Statistic.GRAD2D, Statistic.DRAWN]].unbind(1)
            # Each Gaussian that grows adds one, so only as many may ask as there is room for.
            ranking = (grad2d / drawn.clamp(min=1)).argsort(descending=True, stable=True)
            grad2d[ranking[max(self.plan.max_gaussians - len(model), 0) :]] = 0
            state = self.strategy.initialize_state(self.plan.scene_scale, self._generator(step))
            with _as_parameters(model) as editable:
                self.strategy._refine(*editable, state | {"grad2d": grad2d, "count": drawn}, step)
        self._remove_floaters(step, model)


class MCMCRecipe(_GsplatRecipe):
    _regularisation = 0.01

    @cached_property
    def strategy(self) -> MCMCStrategy:
        return MCMCStrategy(
            cap_max=self.plan.max_gaussians,
            refine_start_iter=self._shortened(500),
            refine_stop_iter=self.plan.steps * 5 // 6,
            refine_every=self._refine_every,
        )

    def after_step(self, step: int, model: Model) -> None:
        generator = self._generator(step)
        if _is_round(self.strategy, step):
            with _as_parameters(model) as editable:
                self.strategy._refine(*editable, self.strategy.initialize_state(generator), step)
        # The noise is a rate times a covariance: three lengths, where there should be one.
        rate = self.update(step, len(model)).rates[COLUMNS["means"].start].item()
        strength = self.strategy.noise_lr * rate / self.plan.scene_scale**2
        with model.editing("values") as values:
            views = from_rows(values, values.new_empty(len(values), 3, 0), 0)
            inject_noise_to_position(cast(Params, views), {}, {}, strength, generator)
        self._remove_floaters(step, model)


def _is_round(strategy: DefaultStrategy | MCMCStrategy, step: int) -> bool:
    in_season = strategy.refine_start_iter < step < strategy.refine_stop_iter
    return in_season and step % strategy.refine_every == 0


@contextmanager
def _as_parameters(model: Model) -> Iterator[tuple[Params, Optimizers]]:
    """The model as a strategy edits it. Afterwards it holds the edits, with its tallies cleared.

    Colours and moments, nine tenths of the state, are only ever copied or cleared by the row. So
    the strategy gets row numbers in their place, counted from 1, and the rows follow at the end.
    """
    numbers = torch.arange(1, len(model) + 1, device=model.state.values.device)
    params = {name: _parameter(model[name]) for name in _EDITED}
    params["colors"] = _parameter(numbers.clone())
    # All that the edits touch of an optimizer. The first real one takes a second to construct.
    optimizers = {
        name: SimpleNamespace(param_groups=[], state={params[name]: {"rows": numbers.clone()}})
        for name in ("means", "opacities")  # only the opacities' moments are ever cleared alone
    }
    del numbers
    with torch.no_grad():
        yield params, cast(Optimizers, optimizers)

    order = morton_order(params["means"])
    owners, opacity_owners = (x.state.popitem()[1]["rows"][order] for x in optimizers.values())
    edited = {name: params.pop(name)[order] for name in list(params)}
    model.select(edited.pop("colors") - 1, ["values", "sh", "stepped", "statistics"])
    for name in _EDITED:
        model[name].copy_(edited.pop(name))
    model.state.stepped.zero_()
    model.state.statistics.zero_()

    fresh, reset = (owners == 0).nonzero()[:, 0], opacity_owners == 0
    del order, opacity_owners
    model.select(owners.sub_(1).clamp_(min=0), ["moments", "sh_moments"])
    model.forget(fresh)
    model.state.moments[..., COLUMNS["opacities"]].masked_fill_(reset[:, None, None], 0)


def _parameter(values: torch.Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(values, requires_grad=False)
