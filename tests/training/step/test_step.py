"""The training step against autograd, and the kernels' Adam against plainer ones."""

import functools

import pytest
import torch

import splatwise
from splatwise.backends import backend_for
from splatwise.backends.families import FAMILIES
from splatwise.backends.reference import ReferenceBackend
from splatwise.backends.state import ROW, Skipped, State, Statistic, Update, from_rows, to_rows
from splatwise.training.step import StepInputs, train_step
from tests.conftest import KERNELS, REFERENCE, on
from tests.harness import assert_close, assert_identical, without
from tests.scenes import Dice
from tests.training.oracle import autograd_step
from tests.training.steps import (
    COSTS,
    MODES,
    RATES,
    STEPS,
    as_results,
    model_and_cameras,
    needs,
    run,
)

STATISTICS = [kind.name for kind in Statistic]


def _where_supported(modes):
    for entry in [REFERENCE, *KERNELS]:
        (chosen,), marks = (entry.values, entry.marks) if hasattr(entry, "marks") else ([entry], ())
        family = FAMILIES.get(chosen.name.partition(":")[0])
        for name in modes:
            if not family or family.lacks.isdisjoint(needs(MODES[name])):
                yield pytest.param(chosen, name, marks=marks, id=f"{chosen}-{name}")


@functools.cache
def first_step_of_the_reference(mode):
    with splatwise.use_backend("reference"):
        return run(train_step, steps=1, **MODES[mode])


@pytest.mark.parametrize(("chosen", "mode"), [*_where_supported(MODES)])
def test_each_mode_of_the_step_is_autograds(chosen, mode):
    with on(chosen):
        got, want = (run(step, **MODES[mode]) for step in (train_step, autograd_step))
        first = run(train_step, steps=1, **MODES[mode])
    assert torch.equal(got["stepped"], want["stepped"])
    assert_close(got, without(want, *STATISTICS), 1e-3)
    if mode in Skipped.__members__:
        assert ((got["BLENDED"] > 0) & (got["BLENDED"] < STEPS)).sum() > 10  # some missed steps
    assert_close(
        first, {name: first_step_of_the_reference(mode)[name] for name in STATISTICS}, 1e-3
    )


@pytest.mark.parametrize(("chosen", "mode"), [*_where_supported(["degree 0", "2dgs"])])
def test_statistics_and_screens_are_those_of_rasterizations_meta(chosen, mode):
    flat = mode == "2dgs"
    with on(chosen):
        model, (camera, *_) = model_and_cameras(0, flat=flat)
        splats, photo = model.splats(), Dice(1).uniform(0, 256, 35, 45, 3).byte()
        sample = splatwise.Sample(camera, photo, splats.means.device)
        update, losses = Update(1, RATES, 0.0), [splatwise.PhotometricLoss()]
        inputs = StepInputs([sample], losses, update, 0, 1.0, absgrad=True, wants_screens=True)
        (screen,) = train_step(backend_for(splats.means), model, inputs).screens

        K = camera.K[None].to(splats.means)
        image, *_, meta = (splatwise.rasterization_2dgs if flat else splatwise.rasterization)(
            *(splats.means.requires_grad_(), splats.quats, splats.log_scales.exp()),
            *(splats.opacity_logits.sigmoid(), splats.sh0, camera.viewmat[None].to(K), K, 45, 35),
            sh_degree=0,
            packed=False,
            absgrad=True,
        )
        for name in ("means2d", "ray_transforms")[: 1 + flat]:
            meta[name].retain_grad()
        splatwise.photometric_loss(image[0], sample.photo).backward()
    want = {name: meta[name][0] for name in ("radii", "means2d", "depths")}
    want["grad2d"] = meta["means2d"].grad[0]
    if flat:
        transforms = meta["ray_transforms"]
        want["grad2d"] += (transforms.grad[0, :, :2] * transforms[0, :, 2:]).sum(-1)
    else:
        want["absgrad2d"] = meta["means2d"].absgrad[0]
    assert_close(screen._asdict(), want)

    lengths = [(x * x.new_tensor([22.5, 17.5])).norm(dim=1) for x in screen[-2:]]
    torch.testing.assert_close([model.grad2d, model.absgrad2d], lengths, rtol=1e-4, atol=1e-9)
    assert torch.equal(model.times_drawn, (screen.radii[:, 0] > 0).float())
    # Pixels pull in opposite directions, so the signed sum is far smaller: for discs too.
    assert (model.absgrad2d >= 0.999 * model.grad2d).all()
    assert model.absgrad2d.sum() > 2 * model.grad2d.sum()


@pytest.mark.parametrize("mode", ["DEFERRED", "STEPPED", "batch of all", "2dgs losses"])
def test_steps_repeat_at_any_thread_count(cpu, set_threads, mode):
    crowd = {"count": 6000, "size": (220, 170), "shrink": 8}
    results = []
    for threads in (1, 3):
        set_threads(threads)
        results.append(without(run(train_step, scene=crowd, steps=2, **MODES[mode]), "losses"))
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
def test_adam_is_the_references(tensor_kernels, skipped, degree):
    results = []
    for backend in (backend_for(RATES.to(tensor_kernels.device)), ReferenceBackend()):
        model, _ = model_and_cameras(degree)
        start, refused = model.splats(), []
        for count, (d_values, d_sh) in enumerate(gradients(model, 12), 1):
            d_values[count, 0] = torch.nan if count % 2 else torch.inf
            update = Update(count, RATES, 5e-4 if count % 3 else 0.0, skipped, **COSTS)
            refused.append(backend.adam(model.state, d_values, d_sh, update))
        assert refused == [1] * 12
        results.append(as_results(model, start))
    assert_close(*results, 1e-4)


def test_stepping_the_skipped_is_torchs_adam(tensor_kernels):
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


class Poison(splatwise.ImageModule):
    def __init__(self, factor):
        super().__init__()
        self.factors = torch.ones(35, 45, 3).index_put_(
            (torch.tensor(17), torch.tensor(22)), torch.tensor(factor)
        )

    def forward(self, render, sample):
        render.color.register_hook(lambda d: d * self.factors.to(d))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("skipped", Skipped)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_gradient_that_is_not_finite_is_counted_and_reaches_nothing(
    kernels, batch, skipped, poison
):
    model, (camera, *_) = model_and_cameras(2)
    before, photo = model.state.values.clone(), Dice(1).uniform(0, 256, 35, 45, 3).byte()
    samples = [splatwise.Sample(camera, photo, before.device) for _ in range(batch)]
    update, losses = Update(1, RATES, 5e-4, skipped), [splatwise.PhotometricLoss()]
    inputs = StepInputs(samples, losses, update, 2, 1.0, [Poison(poison)], absgrad=True)
    spoiled = train_step(backend_for(before), model, inputs).not_finite // batch
    assert spoiled > 0
    assert all(getattr(model.state, name).isfinite().all() for name in State._fields)
    assert 0 < (model.state.values != before).any(1).sum() <= len(model) - spoiled
