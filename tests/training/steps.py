"""A few steps of a small model, on the chosen back end."""

from dataclasses import replace

import torch

from splatwise.backends import backend_for, home_device
from splatwise.backends.state import ROW, Statistic, Update
from splatwise.captures import Camera
from splatwise.core.splats import Splats
from splatwise.training.model import Model, from_rows
from splatwise.training.step.inputs import StepInputs, Target
from tests.scenes import Dice, cloud

STEPS = 5
RATES = torch.linspace(1e-3, 3e-3, ROW)


def model_and_cameras(degree, count=150, size=(45, 35), shrink=1):
    scene = cloud(count, STEPS, size=size, sh_degree=degree)
    splats = Splats(
        scene["means"],
        scene["quats"],
        (scene["scales"] / shrink).log(),
        scene["opacities"].logit(1e-4),
        *scene["colors"].split([1, (degree + 1) ** 2 - 1], 1),
    )
    poses = zip(scene["viewmats"], scene["Ks"], strict=True)
    return Model.of(splats.to(home_device())), [Camera(viewmat, K, *size) for viewmat, K in poses]


def run(step, degree=2, *, scene=(), update=(), target=(), sh_rests=(), **inputs):
    """The state after some steps, with the values as changes so that errors are not drowned."""
    model, cameras = model_and_cameras(degree, **dict(scene))
    start, dice, losses = model.splats(), Dice(1), []
    placed = {k: x.to(home_device()) if torch.is_tensor(x) else x for k, x in dict(target).items()}
    for count, camera in enumerate(cameras, 1):
        photo = dice.uniform(0, 1, camera.height, camera.width, 3).to(home_device())
        plain = StepInputs(
            (Target(camera, photo, **placed),),
            # With a tiny eps, Adam would turn a gradient that is all rounding into a whole step.
            Update(count, RATES, 0.0 if count in sh_rests else 5e-4, eps=1e-8, **dict(update)),
            sh_degree=min(count, degree),
            ssim_weight=0.2,
            antialiased=False,
            absgrad=True,
            scene_scale=1.0,
        )
        losses.append(step(backend_for(photo), model, replace(plain, **inputs)).loss)
    return as_results(model, start) | {"losses": torch.tensor(losses)}


def as_results(model, start):
    state, before = model.state, Model.of(start).state
    results = {tally.name: state.statistics[:, tally] for tally in Statistic} | {
        "stepped": state.stepped
    }
    for kind, rows in {
        "moved": (state.values - before.values, state.sh - before.sh),
        "first": (state.moments[:, 0], state.sh_moments[:, 0]),
        "second": (state.moments[:, 1], state.sh_moments[:, 1]),
    }.items():
        results |= {f"{kind} {name}": x for name, x in from_rows(*rows, model.sh_degree).items()}
    return {name: x.cpu() for name, x in results.items()}
