"""The adaptive density control of the 3DGS paper (arXiv:2308.04079)."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from splatwise.core.activations import logit
from splatwise.strategy.base import Optimizers, Params, State, Strategy
from splatwise.strategy.ops import duplicate, remove, reset_opa, split


@dataclass
class DefaultStrategy(Strategy):
    """Add Gaussians where the loss pulls hardest on their screen positions; drop useless ones.

    Screen gradients are in units of half the image, 3D sizes are fractions of the scene's scale,
    and 2D sizes are radii as fractions of the image's longer side.

    Attributes:
        prune_opa: Gaussians fainter than this are pruned.
        grow_grad2d: Gaussians whose mean screen gradient is above this grow.
        grow_scale3d: Up to this size they grow by duplication, and above it by splitting.
        grow_scale2d: Gaussians larger than this on screen are split, whatever their gradient.
        prune_scale3d: After step `reset_every`, Gaussians larger than this are pruned.
        prune_scale2d: Likewise for their size on screen.
        refine_scale2d_stop_iter: Sizes on screen count only before this step.
        refine_start_iter: Growing and pruning happen after this step...
        refine_stop_iter: ...and before this one, from which nothing is changed.
        reset_every: Steps between opacity resets, which lower opacities to twice `prune_opa`.
        refine_every: Steps between rounds of growing and pruning.
        pause_refine_after_reset: Steps without such rounds after each reset.
        absgrad: Use sums of absolute per-pixel gradients (arXiv:2404.10484). Render with
            `absgrad=True`, and raise `grow_grad2d` about fourfold.
        revised_opacity: See `splatwise.strategy.ops.split`.
        verbose: Print what each round did.
        key_for_gradient: The entry of `info` that carries the screen gradient.
        reset_opacities: Whether resets happen. gsplat 1.5.3 documents them but never makes one,
            so `False` gives its results.
    """

    prune_opa: float = 0.005
    grow_grad2d: float = 0.0002
    grow_scale3d: float = 0.01
    grow_scale2d: float = 0.05
    prune_scale3d: float = 0.1
    prune_scale2d: float = 0.15
    refine_scale2d_stop_iter: int = 0
    refine_start_iter: int = 500
    refine_stop_iter: int = 15_000
    reset_every: int = 3000
    refine_every: int = 100
    pause_refine_after_reset: int = 0
    absgrad: bool = False
    revised_opacity: bool = False
    verbose: bool = False
    key_for_gradient: Literal["means2d", "gradient_2dgs"] = "means2d"
    reset_opacities: bool = True

    def initialize_state(
        self, scene_scale: float = 1.0, generator: torch.Generator | None = None
    ) -> State:
        """The state for the two hooks. Splits draw from `generator`, or else from torch's own."""
        # The first step allocates the statistics, on the gradients' device.
        state: State = {**dict.fromkeys(self._statistics), "scene_scale": scene_scale}
        if generator is not None:
            state["generator"] = generator
        return state

    def check_sanity(self, params: Params, optimizers: Optimizers) -> None:
        """Also require the four parameters that this strategy reads."""
        super().check_sanity(params, optimizers)
        self._require_geometry(params)

    def step_pre_backward(
        self,
        params: Params,
        optimizers: Optimizers,
        state: State,
        step: int,
        info: Mapping[str, Any],
    ) -> None:
        """Have autograd keep the screen gradient. `info` is the renderer's `meta`."""
        info[self.key_for_gradient].retain_grad()

    @torch.no_grad()
    def step_post_backward(
        self,
        params: Params,
        optimizers: Optimizers,
        state: State,
        step: int,
        info: Mapping[str, Any],
        packed: bool = False,
    ) -> None:
        """Record this step's gradients, then grow, prune and reset if it is time to."""
        if step < self.refine_stop_iter:
            self._update_state(params, state, info, packed)
            self._refine(params, optimizers, state, step)

    @property
    def _statistics(self) -> tuple[str, ...]:
        """Per Gaussian since the last round: summed gradient norm, sightings, largest radius."""
        always = "grad2d", "count"
        return (*always, "radii") if self.refine_scale2d_stop_iter > 0 else always

    def _update_state(
        self, params: Params, state: State, info: Mapping[str, Any], packed: bool = False
    ) -> None:
        """This, `_grow_gs` and `_prune_gs` are gsplat's hooks, which subclasses override."""
        total = len(params["means"])
        width, height, cameras = info["width"], info["height"], info["n_cameras"]
        ids = info["gaussian_ids"]
        if packed != (ids is not None):
            raise ValueError(f"packed={packed}, but `info` was rendered with packed={not packed}.")

        grad = self._screen_gradient(info)  # [nnz, 2] or [..., C, N, 2]
        # The loss is a mean over the cameras; undo that, so that thresholds hold for any batch.
        x, y = grad[..., 0] * (width / 2 * cameras), grad[..., 1] * (height / 2 * cameras)
        radius_x, radius_y = info["radii"].unbind(-1)
        seen = torch.minimum(radius_x, radius_y) > 0
        grad2d = (x * x + y * y).sqrt_().masked_fill_(~seen, 0)

        for key in self._statistics:
            if state.get(key) is None:
                state[key] = torch.zeros(total, device=grad.device)
        _add_per_gaussian(state["grad2d"], grad2d, ids)
        _add_per_gaussian(state["count"], seen, ids)
        if "radii" in self._statistics:
            size = (torch.maximum(radius_x, radius_y) * seen / max(width, height)).flatten()
            if ids is None:
                ids = torch.arange(total, device=size.device).expand_as(seen).flatten()
            state["radii"].scatter_reduce_(0, ids.long(), size, "amax")

    def _screen_gradient(self, info: Mapping[str, Any]) -> Tensor:
        name = "absgrad" if self.absgrad else "grad"
        grad: Tensor | None = getattr(info[self.key_for_gradient], name, None)
        if grad is None:
            first = "render with absgrad=True" if self.absgrad else "call step_pre_backward()"
            raise ValueError(
                f"info[{self.key_for_gradient!r}] has no .{name}: {first}, then loss.backward(). "
                "A render with_eval3d never has one; use MCMCStrategy there."
            )
        return grad

    def _refine(self, params: Params, optimizers: Optimizers, state: State, step: int) -> None:
        """Make the edits due at `step`. This reads the statistics, and nothing of a render."""
        if (
            step > self.refine_start_iter
            and step % self.refine_every == 0
            and step % self.reset_every >= self.pause_refine_after_reset
        ):
            duplicates, splits = self._grow_gs(params, optimizers, state, step)
            pruned = self._prune_gs(params, optimizers, state, step)
            for key in self._statistics:
                state[key].zero_()
            if self.verbose:
                print(
                    f"Step {step}: duplicated {duplicates}, split {splits} and pruned {pruned}, "
                    f"which leaves {len(params['means'])} Gaussians."
                )
        if self.reset_opacities and step > 0 and step % self.reset_every == 0:
            reset_opa(params, optimizers, state, 2 * self.prune_opa)

    def _grow_gs(
        self, params: Params, optimizers: Optimizers, state: State, step: int
    ) -> tuple[int, int]:
        pulled = state["grad2d"] / state["count"].clamp(min=1) > self.grow_grad2d
        large = _size(params) > self.grow_scale3d * state["scene_scale"]
        to_duplicate, to_split = pulled & ~large, pulled & large
        if step < self.refine_scale2d_stop_iter:
            to_split |= state["radii"] > self.grow_scale2d

        if duplicates := int(to_duplicate.sum()):
            duplicate(params, optimizers, state, to_duplicate)
        if splits := int(to_split.sum()):
            to_split = torch.cat([to_split, to_split.new_zeros(duplicates)])
            split(params, optimizers, state, to_split, self.revised_opacity, state.get("generator"))
        return duplicates, splits

    def _prune_gs(self, params: Params, optimizers: Optimizers, state: State, step: int) -> int:
        faint = params["opacities"].flatten() < logit(self.prune_opa)
        doomed = faint.clone()
        if step > self.reset_every:
            doomed |= _size(params) > self.prune_scale3d * state["scene_scale"]
            if step < self.refine_scale2d_stop_iter:
                doomed |= state["radii"] > self.prune_scale2d

        pruned = int(doomed.sum())
        if pruned == len(doomed) > 0:
            # An empty model gets no gradient and could never grow back.
            cause = (
                "all are nearly transparent; check the poses and the photos"
                if faint.all()
                else "all are too large or too faint; check the scene's scale"
            )
            warnings.warn(
                f"Kept the Gaussians instead of pruning every one: {cause}.", stacklevel=1
            )
            return 0
        if pruned:
            remove(params, optimizers, state, doomed)
        return pruned


def _size(params: Params) -> Tensor:
    """Each Gaussian's longest axis, [N]."""
    return params["scales"].amax(dim=-1).exp()


def _add_per_gaussian(totals: Tensor, values: Tensor, ids: Tensor | None) -> None:
    """Add packed [nnz] or dense [..., C, N] values to `totals` [N], camera after camera."""
    if ids is not None:
        totals.index_add_(0, ids, values.to(totals.dtype))
        return
    for row in values.flatten(end_dim=-2):
        totals += row
