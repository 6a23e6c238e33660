"""Adam on a training state."""

import torch
from torch import Tensor

from splatwise.backends.state import COLUMNS, Skipped, State, Update
from splatwise.core.activations import sigmoid
from splatwise.core.rules import MAX_DEFERRED_STEPS


@torch.no_grad()
def adam(state: State, d_values: Tensor, d_sh: Tensor, update: Update) -> int:
    gradients = torch.cat([d_values, d_sh.flatten(1)], 1)
    finite = gradients.square().sum(1).isfinite()
    ids = (finite & (gradients.any(1) | (update.skipped is Skipped.STEPPED))).nonzero()[:, 0]

    values, d_values = state.values[ids], d_values[ids]
    opacities = sigmoid(values[:, COLUMNS["opacities"]])
    d_values[:, COLUMNS["opacities"]] += update.opacity_cost * opacities * (1 - opacities)
    d_values[:, COLUMNS["scales"]] += (
        update.scale_cost * values[:, COLUMNS["scales"]].clamp(max=40).exp()
    )

    missed = (update.count - 1 - state.stepped[ids]).clamp(0, MAX_DEFERRED_STEPS)[:, None]
    missed = (missed * (update.skipped is Skipped.DEFERRED)).to(values)
    b1, b2 = update.beta1, update.beta2
    groups: list[tuple[Tensor, Tensor, Tensor, Tensor | float]] = [
        (state.values, state.moments, d_values, update.rates.to(values)),
        (state.sh.flatten(1), state.sh_moments.flatten(2), d_sh.flatten(1)[ids], update.sh_rate),
    ]
    for parameters, moments, gradient, rate in groups if update.sh_rate else groups[:1]:
        first, second = moments[ids].unbind(1)
        coasted = first * b1 * (1 - b1**missed) / (1 - b1)  # the momentum of the missed steps
        first = b1 ** (missed + 1) * first + (1 - b1) * gradient
        second = b2 ** (missed + 1) * second + (1 - b2) * gradient * gradient
        size = (second / (1 - b2**update.count)).sqrt() + update.eps
        parameters[ids] -= rate / (1 - b1**update.count) * (coasted + first) / size
        moments[ids] = torch.stack([first, second], 1)
    state.stepped[ids] = update.count
    return int((~finite).sum())
