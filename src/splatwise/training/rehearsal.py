"""Compiling a run's CUDA kernels before its first step, all at once.

Each kind of step is rehearsed on a few Gaussians and a thumbnail. The rehearsal may miss a kernel,
which is then compiled when it is first launched.
"""

import copy
import random
from collections.abc import Collection, Iterator
from functools import partial

import torch
from torch import Tensor

from splatwise.backends import backend_for, chosen_name, cuda, home_device
from splatwise.backends.state import ROW, Update
from splatwise.captures import View
from splatwise.core.attributes import PLANES
from splatwise.core.ranks import Ranks
from splatwise.core.splats import Splats, with_sh_degree
from splatwise.rendering.planes import Render
from splatwise.rendering.render import render
from splatwise.training.appearance.matting import Matting
from splatwise.training.config import TrainConfig
from splatwise.training.losses.base import Loss
from splatwise.training.model import GaussianModel
from splatwise.training.parts import Parts
from splatwise.training.sample import Sample
from splatwise.training.step import StepInputs, train_step
from splatwise.training.striding import strided

_GAUSSIANS, _SIDE = 64, 32
_STEPS_ASKED = 2000  # what they need; at random, as schedules are periodic


def compile_run(
    start: Splats, view: View, matting: Matting, config: TrainConfig, parts: Parts
) -> None:
    """For the chosen back end, if that is CUDA. Every rank calls this."""
    if not chosen_name().startswith("cuda"):
        return
    device, photo = home_device(), torch.from_numpy(matting.decode(view))
    camera, photo = strided(view.camera, photo, max(min(photo.shape[:2]) // _SIDE, 1), 0)
    few = with_sh_degree(start[:_GAUSSIANS], config.sh_degree).to(device)

    def rehearse() -> None:
        model, backend = GaussianModel(few), backend_for(few.means)
        sample = partial(Sample, camera, photo, few.means.device, serial=0)
        for inputs in _kinds_of_step(start, sample, config, parts):
            train_step(backend, model, inputs)
        if config.eval:
            render(few, camera, planes=["color"])

    sources = cuda.sources_of(rehearse, device)
    with Ranks.current().first_goes_first():  # the others then find its kernels in the cache
        cuda.platform.compile(sources, device)


def _kinds_of_step(
    start: Splats, sample_at: "partial[Sample]", config: TrainConfig, parts: Parts
) -> Iterator[StepInputs]:
    """The first and the last step of each SH degree, set of losses and kind of statistics."""
    plan = parts.schedule.plan
    # The caller's own parts may keep state, and may not be possible to copy.
    own = [x for x in (*parts.modules, *parts.losses) if not _is_built_in(x)]
    modules = copy.deepcopy([x for x in parts.modules if x not in own])
    losses = [x for x in parts.losses if x not in own] + [_StandIn(x.planes) for x in own]

    kinds: dict[tuple[int, bool, tuple[bool, ...]], list[int]] = {}
    for step in sorted(random.Random(0).sample(range(plan.steps), min(plan.steps, _STEPS_ASKED))):
        sample = sample_at(step=step, progress=step / plan.steps)
        degree = min(max(parts.schedule.sh_degree(step), start.sh_degree), config.sh_degree)
        applying = tuple(loss.applies(sample) for loss in losses)
        kinds.setdefault((degree, parts.densifier.needs_absgrad(step), applying), []).append(step)

    for (degree, absgrad, _), steps in kinds.items():
        for step in {steps[0], steps[-1]}:
            batch = range(min(config.batch_size, 2))
            yield StepInputs(
                [sample_at(step=step, progress=step / plan.steps) for _ in batch],
                losses,
                Update(step + 1, torch.zeros(ROW), 0.0),
                degree,
                plan.scene_scale,
                modules=modules,
                attribute_rates=dict.fromkeys(start.attributes, 0.0),
                antialiased=config.antialiased,
                absgrad=absgrad,
                wants_screens=parts.densifier.wants_screens,
                ranks=Ranks.current(),
            )


class _StandIn(Loss):
    """Gives a gradient to the colours, and to the planes that another part reads."""

    def __init__(self, planes: Collection[str]) -> None:
        super().__init__()
        self.planes = [planes] if isinstance(planes, str) else planes

    def forward(self, render: Render, sample: Sample) -> Tensor:
        read = [getattr(render, x) if x in PLANES else render.attributes[x] for x in self.planes]
        return sum((plane.sum() for plane in read), render.color.sum())


def _is_built_in(part: object) -> bool:
    return type(part).__module__.startswith("splatwise.")
