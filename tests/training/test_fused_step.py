"""The fused step against the autograd step, and the kernels' Adam against plainer ones."""

import pytest
import torch

from splatwise.backends import backend_for
from splatwise.backends.reference import ReferenceBackend
from splatwise.backends.state import ROW, Skipped, State, Update
from splatwise.training.model import from_rows, to_rows
from splatwise.training.step.autograd import autograd_step
from splatwise.training.step.fused import fused_step
from splatwise.training.step.inputs import StepInputs, Target
from tests.harness import assert_close, assert_identical
from tests.scenes import Dice
from tests.training.steps import RATES, STEPS, as_results, model_and_cameras, run

COSTS = {"opacity_cost": 1e-3, "scale_cost": 2e-3}
CASES = {
    **{f"degree {degree}": {"degree": degree} for degree in range(5)},
    **{mode.name: {"update": {"skipped": mode}} for mode in Skipped},
    **{f"{mode.name} with costs": {"update": {"skipped": mode, **COSTS}} for mode in Skipped},
    "resting harmonics": {"sh_rests": (2, 4)},
    "antialiased": {"antialiased": True},
    "no absgrad": {"absgrad": False, "ssim_weight": 0.7},
    "background": {"target": {"background": torch.tensor([0.9, 0.2, 0.5])}},
    "developed": {"target": {"appearance": lambda image: 0.7 * image.square() + 0.1}},
}


@pytest.mark.parametrize("case", CASES)
def test_the_fused_step_is_the_autograd_step(kernels, case):
    got, want = (run(step, **CASES[case]) for step in (fused_step, autograd_step))
    assert_identical(got, {name: want[name] for name in ("stepped", "DRAWN", "BLENDED")})
    assert_close(got, want, 1e-3)
    assert ((want["BLENDED"] > 0) & (want["BLENDED"] < STEPS)).sum() > 10  # some were skipped


@pytest.mark.parametrize("step", [fused_step, autograd_step])
@pytest.mark.parametrize("skipped", [Skipped.DEFERRED, Skipped.STEPPED])
def test_steps_repeat_at_any_thread_count(cpu, set_threads, step, skipped):
    crowd = {"count": 6000, "size": (110, 70), "shrink": 8}
    results = []
    for threads in (1, 3):
        set_threads(threads)
        results.append(run(step, scene=crowd, update={"skipped": skipped, **COSTS}))
    assert_identical(*results)


def gradients(model, steps):
    """Of many magnitudes, with two thirds of the Gaussians skipped in each step."""
    dice = Dice(2)
    for _ in range(steps):
        size = dice.uniform(-12, 0, len(model)).exp() * (dice.uniform(0, 3, len(model)) < 1)
        fields = from_rows(model.state.values, model.state.sh, model.sh_degree)
        yield to_rows(
            {
                name: (dice.normal(*x.shape).movedim(0, -1) * size).movedim(-1, 0).to(x)
                for name, x in fields.items()
            }
        )


@pytest.mark.parametrize("skipped", Skipped)
@pytest.mark.parametrize("degree", [0, 2, 4])
def test_adam_is_the_references(kernels, skipped, degree):
    results = []
    for backend in (backend_for(RATES.to(kernels.device)), ReferenceBackend()):
        model, _ = model_and_cameras(degree)
        start, refused = model.splats(), []
        for count, (d_values, d_sh) in enumerate(gradients(model, 12), 1):
            d_values[count, 0] = torch.nan if count % 2 else torch.inf
            update = Update(count, RATES, 5e-4 if count % 3 else 0.0, skipped, **COSTS)
            refused.append(backend.adam(model.state, d_values, d_sh, update))
        assert refused == [1] * 12
        results.append(as_results(model, start))
    assert_close(*results, 1e-4)


def test_stepping_the_skipped_is_torchs_adam(backend):
    model, _ = model_and_cameras(2)
    state = model.state
    starts = state.values.clone(), state.sh.clone()
    params = [torch.nn.Parameter(x.double()) for x in starts]
    plain = torch.optim.Adam(params, lr=2e-3, eps=1e-15)
    for count, d in enumerate(gradients(model, 12), 1):
        params[0].grad, params[1].grad = (x.double() for x in d)
        plain.step()
        update = Update(count, torch.full((ROW,), 2e-3), 2e-3, Skipped.STEPPED)
        backend_for(state.values).adam(state, *d, update)
    got = {"values": state.values - starts[0], "sh": state.sh - starts[1]}
    want = {name: (x - start).detach() for name, x, start in zip(got, params, starts, strict=True)}
    assert_close(got, want, 1e-4)


@pytest.mark.parametrize("step", [fused_step, autograd_step])
@pytest.mark.parametrize("skipped", Skipped)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_gradient_that_is_not_finite_is_counted_and_reaches_nothing(
    kernels, step, skipped, poison
):
    def appearance(image):
        image = image.clone()
        image.register_hook(
            lambda d: d.index_put((torch.tensor(17), torch.tensor(22)), d[0, 0] * poison)
        )
        return image

    model, (camera, *_) = model_and_cameras(2)
    before = model.state.values.clone()
    target = Target(camera, Dice(1).uniform(0, 1, 35, 45, 3).to(before), appearance=appearance)
    inputs = StepInputs((target,), Update(1, RATES, 5e-4, skipped), 2, 0.2, False, True, 1.0)
    result = step(backend_for(before), model, inputs)
    assert result.not_finite > 0
    assert all(getattr(model.state, name).isfinite().all() for name in State._fields)
    assert 0 < (model.state.values != before).any(1).sum() <= len(model) - result.not_finite
