"""Edits to the set of Gaussians that keep the optimizers' moments and a strategy's state in line.

All but the noise put new `Parameter` objects into `params`, so references to the old ones go stale.
"""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from splatwise.core.activations import logit, sigmoid
from splatwise.core.geometry import normalized_quat_to_rotmat as normalized_quat_to_rotmat
from splatwise.core.geometry import quat_to_rotmat
from splatwise.ops.covariances import quat_scale_to_covar_preci as quat_scale_to_covar_preci
from splatwise.relocation import compute_relocation
from splatwise.strategy.base import Optimizers, Params, State

__all__ = [
    "duplicate",
    "inject_noise_to_position",
    "relocate",
    "remove",
    "reset_opa",
    "sample_add",
    "split",
]

_SPLIT_SHRINK = 1.6  # the 3DGS paper's divisor for the scales of a split Gaussian
_STILL_OPACITY = 0.3  # from here up, the gate on the noise is below 2e-13


@torch.no_grad()
def duplicate(params: Params, optimizers: Optimizers, state: State, mask: Tensor) -> None:
    """Append a copy of each Gaussian in `mask` [N], with zero moments."""
    everyone = torch.arange(len(mask), device=mask.device)
    _regroup(params, optimizers, state, kept=everyone, parents=_indices(mask))


@torch.no_grad()
def split(
    params: Params,
    optimizers: Optimizers,
    state: State,
    mask: Tensor,
    revised_opacity: bool = False,
    generator: torch.Generator | None = None,
) -> None:
    """Replace each Gaussian in `mask` [N] by two smaller ones, placed by sampling it.

    The children go last, with zero moments. With `revised_opacity`, the two together let through
    as much light as their parent did (arXiv:2404.06109). `generator` is torch's own by default.
    """
    kept, parents = _indices(~mask), _indices(mask).repeat(2)
    _regroup(params, optimizers, state, kept, parents)

    children = slice(len(kept), None)
    means, log_scales = params["means"][children], params["scales"][children]
    means += _rotate(params["quats"][children], _noise_like(means, generator) * log_scales.exp())
    log_scales -= math.log(_SPLIT_SHRINK)
    if revised_opacity:
        # A layer lets through 1 / (1 + e^x), so two of logit y match one of logit x when
        # e^y = sqrt(1 + e^x) - 1. This form of it stays finite for very faint and very solid x.
        logits = params["opacities"][children]
        odds = logits.double().clamp(max=700).exp()
        logits.copy_((odds / ((1 + odds).sqrt() + 1)).log())


@torch.no_grad()
def remove(params: Params, optimizers: Optimizers, state: State, mask: Tensor) -> None:
    """Drop the Gaussians in `mask` [N]."""
    kept = _indices(~mask)
    _regroup(params, optimizers, state, kept, parents=kept[:0])


@torch.no_grad()
def reset_opa(params: Params, optimizers: Optimizers, state: State, value: float) -> None:
    """Lower every opacity to `value` at most (an opacity, not a logit) and zero its moments."""
    faded = params["opacities"].clamp(max=logit(value))
    _replace(params, optimizers, "opacities", faded, torch.zeros_like)


@torch.no_grad()
def relocate(
    params: Params,
    optimizers: Optimizers,
    state: State,
    mask: Tensor,
    binoms: Tensor,
    min_opacity: float = 0.005,
    generator: torch.Generator | None = None,
) -> None:
    """Turn each Gaussian in `mask` [N] into a copy of one outside it, drawn by opacity.

    Copies share their host's appearance with it. The host's moments and state restart from zero,
    while the copy keeps its own, as in the paper (arXiv:2404.09591).
    """
    _check_optimizers(params, optimizers)
    dead, alive = _indices(mask), _indices(~mask)
    hosts = alive[_draw_by_opacity(params["opacities"][alive], len(dead), generator)]
    _share_appearance(params, hosts, binoms, min_opacity)

    def restart(table: Tensor) -> Tensor:
        return table.index_fill_(0, hosts, 0)

    for name in list(params):
        value = params[name].detach()
        value[dead] = value[hosts]
        _replace(params, optimizers, name, value, restart)
    for table in state.values():
        if isinstance(table, Tensor):
            restart(table)


@torch.no_grad()
def sample_add(
    params: Params,
    optimizers: Optimizers,
    state: State,
    n: int,
    binoms: Tensor,
    min_opacity: float = 0.005,
    generator: torch.Generator | None = None,
) -> None:
    """Append `n` copies of Gaussians drawn by opacity, with zero moments and state.

    Copies share their host's appearance with it, so the picture barely changes.
    """
    _check_optimizers(params, optimizers)
    count = len(params["opacities"])
    hosts = _draw_by_opacity(params["opacities"], n, generator)
    _share_appearance(params, hosts, binoms, min_opacity)
    _regroup(params, optimizers, state, torch.arange(count, device=hosts.device), hosts)
    for table in state.values():
        if isinstance(table, Tensor):
            table[count:] = 0


@torch.no_grad()
def inject_noise_to_position(
    params: Params,
    optimizers: Optimizers,
    state: State,
    scaler: float,
    generator: torch.Generator | None = None,
) -> None:
    """Move each faint Gaussian by `scaler` times its covariance times standard normal noise.

    A gate, sigmoid(100 (0.005 - opacity)), holds the more solid ones still.
    """
    logits = params["opacities"].flatten()
    rows = _indices(logits < logit(_STILL_OPACITY))
    means, quats, log_scales = (
        params[name].index_select(0, rows) for name in ("means", "quats", "scales")
    )
    gate = sigmoid(100 * (0.005 - sigmoid(logits[rows])))
    x, y, z = _noise_like(means, generator).T * (gate * scaler)

    # The covariance is the sum, over the Gaussian's own axes, of variance * axis axis^T.
    axes = quat_to_rotmat(quats).permute(2, 1, 0).contiguous()  # [axis, xyz, M]
    reach = (axes[:, 0] * x + axes[:, 1] * y + axes[:, 2] * z) * (2 * log_scales.T).exp()
    step = axes[0] * reach[0] + axes[1] * reach[1] + axes[2] * reach[2]
    params["means"].index_copy_(0, rows, means + step.nan_to_num_(0, 0, 0).T)


def _draw_by_opacity(logits: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """`count` row numbers, drawn with replacement and with chances in proportion to opacity."""
    return _draw(sigmoid(logits.flatten().float()), count, generator)


def _multinomial_sample(weights: Tensor, n: int, replacement: bool = True) -> Tensor:
    """gsplat's name for `n` row numbers, drawn with chances in proportion to `weights` [N]."""
    if replacement:
        return _draw(weights / weights.max(), n, None)
    return (weights / torch.empty_like(weights).exponential_()).topk(n).indices


def _draw(chances: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """With replacement, by `chances` [N] from 0 to 1."""
    if count == 0:
        return chances.new_empty(0, dtype=torch.int64)
    # Whole-number tickets add up exactly, on any device and for any number of rows.
    tickets = (chances.nan_to_num(0) * 2**30).ceil_().long()
    if not tickets.any():
        raise ValueError("There are no live Gaussians to copy.")
    ends = tickets.cumsum(0)
    device = chances.device if generator is None else generator.device
    draws = torch.rand(count, generator=generator, device=device, dtype=torch.float64)
    return torch.searchsorted(ends, (draws.to(ends.device) * ends[-1]).long(), right=True)


def _share_appearance(params: Params, hosts: Tensor, binoms: Tensor, min_opacity: float) -> None:
    """Fade and shrink each host to make room for one copy per time that it is in `hosts`."""
    rows, guests = hosts.unique(return_counts=True)
    logits, log_scales = params["opacities"], params["scales"]
    whole = sigmoid(logits[rows].double())
    each, shrink = compute_relocation(whole, whole.new_ones(len(rows), 3), guests + 1, binoms)
    each = each.clamp(min_opacity, 1 - torch.finfo(torch.float32).eps)
    logits[rows] = (each / (1 - each)).log().to(logits.dtype)
    log_scales[rows] += shrink[:, :1].log().to(log_scales.dtype)


def _noise_like(means: Tensor, generator: torch.Generator | None) -> Tensor:
    device = means.device if generator is None else generator.device
    return torch.randn(means.shape, generator=generator, device=device).to(means)


def _check_optimizers(params: Params, optimizers: Optimizers) -> None:
    """Call before any edit, so that a refusal leaves everything as it was."""
    for name, param in params.items():
        if param.requires_grad and name not in optimizers:
            raise AssertionError(f"The parameter {name!r} is trainable but has no optimizer.")


def _regroup(
    params: Params, optimizers: Optimizers, state: State, kept: Tensor, parents: Tensor
) -> None:
    """Rebuild every table as its rows `kept`, then one newborn copy of each row in `parents`."""
    _check_optimizers(params, optimizers)
    rows = torch.cat([kept, parents])

    def regroup_moment(moment: Tensor) -> Tensor:
        moment = moment.index_select(0, rows)
        moment[len(kept) :] = 0
        return moment

    for name in list(params):
        _replace(params, optimizers, name, params[name].index_select(0, rows), regroup_moment)
    for key, value in state.items():
        if isinstance(value, Tensor):
            state[key] = value.index_select(0, rows)


def _replace(
    params: Params,
    optimizers: Optimizers,
    name: str,
    value: Tensor,
    edit_moment: Callable[[Tensor], Tensor],
) -> None:
    new = torch.nn.Parameter(value, requires_grad=params[name].requires_grad)
    _hand_on(params, optimizers, name, new, lambda _, moment: edit_moment(moment))


@torch.no_grad()
def _update_param_with_optimizer(
    param_fn: Callable[[str, Tensor], torch.nn.Parameter],
    optimizer_fn: Callable[[str, Tensor], Tensor],
    params: Params,
    optimizers: Optimizers,
    names: Iterable[str] | None = None,
) -> None:
    """gsplat's way to edit parameters (all, or those in `names`) and their moments."""
    chosen = {name: params[name] for name in (params if names is None else names)}
    _check_optimizers(chosen, optimizers)
    for name, param in chosen.items():
        _hand_on(params, optimizers, name, param_fn(name, param), optimizer_fn)


def _hand_on(
    params: Params,
    optimizers: Optimizers,
    name: str,
    new: torch.nn.Parameter,
    edit_moment: Callable[[str, Tensor], Tensor],
) -> None:
    """Put `new` in a parameter's place, and give it the optimizer's memory of the old one."""
    old, params[name] = params[name], new
    if (optimizer := optimizers.get(name)) is None:
        return
    for group in optimizer.param_groups:
        group["params"] = [new if param is old else param for param in group["params"]]
    optimizer.state[new] = {
        # Scalars, such as Adam's step count, belong to no row.
        key: edit_moment(key, entry) if isinstance(entry, Tensor) and entry.ndim else entry
        for key, entry in optimizer.state.pop(old, {}).items()
    }


def _rotate(quats: Tensor, vectors: Tensor) -> Tensor:
    """Turn `vectors` [N, 3] by `quats` [N, 4], which are wxyz and of any length."""
    w, axis = torch.nn.functional.normalize(quats, dim=-1).split([1, 3], dim=-1)
    twice = 2 * torch.linalg.cross(axis, vectors)
    turned: Tensor = vectors + w * twice + torch.linalg.cross(axis, twice)
    return turned


def _indices(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]
