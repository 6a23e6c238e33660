"""The training step by `splatwise.render`, autograd and the reference's Adam."""

from dataclasses import replace

import torch

import splatwise
from splatwise.backends.reference.adam import adam
from splatwise.backends.state import from_rows
from splatwise.training.model import as_splats
from splatwise.training.step import StepResult


@torch.enable_grad()
def autograd_step(backend, model, inputs):
    """As `train_step`, but it gathers no statistics."""
    state, update = model.state, inputs.update
    fields = from_rows(state.values, state.sh, inputs.sh_degree, model.flat) | model.attributes
    leaves = {name: x.detach().requires_grad_(x.is_floating_point()) for name, x in fields.items()}
    staging = splatwise.Staging(antialiased=inputs.antialiased)
    splats = replace(as_splats(leaves, model.origin), staging=staging)
    total = 0.0
    for sample in inputs.samples:
        for module in inputs.modules:
            module.prepare(sample)
        losses = [loss for loss in inputs.losses if loss.applies(sample)]
        planes = {"color", "alpha"}.union(*(x.planes for x in (*inputs.modules, *losses)))
        render = splatwise.render(
            splats,
            sample.camera,
            planes=sorted(planes),
            background=sample.background,
            scene_scale=inputs.scene_scale,
        )
        for module in inputs.modules:
            module(render, sample)
        loss = sum(loss(render, sample) for loss in losses) / len(inputs.samples)
        loss.backward()
        total += loss.item()

    gradients = {name: x.grad for name, x in leaves.items() if x.grad is not None}
    for name in gradients.keys() & model.attributes.keys():
        model.step_attribute(name, gradients[name], update.count, inputs.attribute_rates[name])
    d_values, d_sh = torch.zeros_like(state.values), torch.zeros_like(state.sh)
    for name, view in from_rows(d_values, d_sh, inputs.sh_degree, model.flat).items():
        view.copy_(gradients.get(name, 0))
    return StepResult(total, adam(state, d_values, d_sh, update))
