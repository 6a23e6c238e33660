"""Densification as Markov chain Monte Carlo (arXiv:2404.09591)."""

import math
import warnings
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from splatwise.core.activations import logit
from splatwise.strategy.base import Optimizers, Params, State
from splatwise.strategy.base import Strategy as Strategy
from splatwise.strategy.ops import inject_noise_to_position, relocate, sample_add

_GROWTH = 1.05  # per round
_MOST_COPIES = 51  # a Gaussian drawn more often than this is faded no further

# The state's, during a round. gsplat's hooks are not given the state.
_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


@dataclass
class MCMCStrategy(Strategy):
    """Move dead Gaussians onto live ones, grow to a cap, and let faint ones wander.

    Attributes:
        cap_max: Each round adds 5% more Gaussians, until there are this many.
        noise_lr: The strength of the wandering, as a multiple of the means' learning rate.
        refine_start_iter: Moving and growing happen after this step...
        refine_stop_iter: ...and before this one. The wandering goes on.
        refine_every: Steps between rounds of moving and growing.
        min_opacity: Gaussians this faint, or fainter, are dead.
        verbose: Print what each round did.
    """

    cap_max: int = 1_000_000
    noise_lr: float = 5e5
    refine_start_iter: int = 500
    refine_stop_iter: int = 25_000
    refine_every: int = 100
    min_opacity: float = 0.005
    verbose: bool = False

    def initialize_state(self, generator: torch.Generator | None = None) -> State:
        """The state for the hook, which draws from `generator`, or else from torch's own."""
        sizes = range(_MOST_COPIES)
        binoms = torch.tensor([[float(math.comb(n, k)) for k in sizes] for n in sizes])
        state: State = {"binoms": binoms}
        if generator is not None:
            state["generator"] = generator
        return state

    def check_sanity(self, params: Params, optimizers: Optimizers) -> None:
        """Also require the four parameters that this strategy reads."""
        super().check_sanity(params, optimizers)
        self._require_geometry(params)

    @torch.no_grad()
    def step_post_backward(
        self,
        params: Params,
        optimizers: Optimizers,
        state: State,
        step: int,
        info: Mapping[str, Any],
        lr: float,
    ) -> None:
        """Move and grow if it is time to, then add noise. `lr` is the means' learning rate."""
        if self.refine_start_iter < step < self.refine_stop_iter and step % self.refine_every == 0:
            self._refine(params, optimizers, state, step)
        inject_noise_to_position(params, optimizers, {}, lr * self.noise_lr, state.get("generator"))

    def _refine(self, params: Params, optimizers: Optimizers, state: State, step: int) -> None:
        if not self._alive(params).any():
            warnings.warn(
                "Moved and added no Gaussians: all are nearly transparent; "
                "check the poses and the photos.",
                stacklevel=1,
            )
            return

        binoms = state["binoms"] = state["binoms"].to(params["means"].device)
        earlier = _generator.set(state.get("generator"))
        try:
            moved = self._relocate_gs(params, optimizers, binoms)
            added = self._add_new_gs(params, optimizers, binoms)
        finally:
            _generator.reset(earlier)
        if self.verbose:
            print(
                f"Step {step}: moved {moved} and added {added}, "
                f"which makes {len(params['means'])} Gaussians."
            )

    def _relocate_gs(self, params: Params, optimizers: Optimizers, binoms: Tensor) -> int:
        """This and `_add_new_gs` are gsplat's hooks, which subclasses override. Each counts."""
        dead = ~self._alive(params)
        if moved := int(dead.sum()):
            relocate(params, optimizers, {}, dead, binoms, self.min_opacity, _generator.get())
        return moved

    def _add_new_gs(self, params: Params, optimizers: Optimizers, binoms: Tensor) -> int:
        count = len(params["means"])
        # At least one more, or a model of under twenty would never grow.
        target = min(self.cap_max, max(int(_GROWTH * count), count + 1))
        if added := max(target - count, 0):
            sample_add(params, optimizers, {}, added, binoms, self.min_opacity, _generator.get())
        return added

    def _alive(self, params: Params) -> Tensor:
        return params["opacities"].flatten() > logit(self.min_opacity)  # so a NaN is dead
