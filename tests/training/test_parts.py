"""A trainer with the caller's own losses, image modules, densifier, schedule and attributes."""

from dataclasses import dataclass, replace

import pytest
import torch

import splatwise
from splatwise import InputError, TrainConfig, Trainer
from splatwise.strategy import ops
from splatwise.training.model import named
from tests.harness import assert_close, assert_identical
from tests.support import require
from tests.training.captures import same_bits, save_tiny_capture

CONFIG = TrainConfig(steps=24, sh_degree=1)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return splatwise.load_capture(save_tiny_capture(tmp_path_factory.mktemp("capture")))


def labelled(capture):
    start = splatwise.splats_from_points(capture.points, capture.colors, 0)
    attributes = {"features": torch.zeros(len(start), 19), "label": torch.arange(len(start))}
    return replace(start, attributes=attributes)


class Decoded(splatwise.Loss):
    """Learns a head, draws at random, and keeps a running mean."""

    planes, lr = ("features", "depth"), 1e-2

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Parameter(torch.full((19,), 0.1))
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, render, sample):
        self.mean = 0.9 * self.mean + 0.1 * render.depth.detach().max()
        guess = (render.attributes["features"] * self.head).sum(-1)
        noise = torch.rand(guess.shape).to(guess)
        return (guess - sample.photo[..., 0] - 0.01 * noise * self.mean).square().mean()


class Zoom(splatwise.ImageModule):
    lr = 3e-3

    def __init__(self):
        super().__init__()
        self.log_zoom = torch.nn.Parameter(torch.zeros(()))

    def prepare(self, sample):
        zoom = (self.log_zoom.cpu() * torch.tensor([1, 1, 0])).exp()
        sample.camera = replace(sample.camera, K=sample.camera.K * zoom)


class Cloner(splatwise.Densifier):
    """Clones the best so far, of which it remembers a growing list."""

    def __init__(self):
        self.cloned = torch.zeros(0, dtype=torch.int64)

    def needs_absgrad(self, step):
        return True

    def after_step(self, model, step):
        if step % 5 == 4:
            chosen = model.absgrad2d.topk(3 + len(self.cloned) // 2).indices
            self.cloned = torch.cat([self.cloned, chosen.cpu()])
            model.select(torch.cat([torch.arange(len(model)).to(chosen), chosen]))
            model["means"][-len(chosen) :] += 0.01 * torch.randn(len(chosen), 3).to(chosen.device)
            model.reset_statistics()

    def state_dict(self):
        return {"cloned": self.cloned}

    def load_state_dict(self, state):
        self.cloned = state["cloned"]


class Gentle(splatwise.Schedule):
    def rates(self, step):
        return super().rates(step) | {"quats": 0.0, "features": 0.05}


@dataclass
class Fading(splatwise.DefaultStrategy):
    """A subclass with a hook of its own, and a number in its state."""

    def initialize_state(self, scene_scale=1.0):
        return super().initialize_state(scene_scale) | {"calls": 0}

    def step_post_backward(self, params, optimizers, state, step, info, packed=False):
        super().step_post_backward(params, optimizers, state, step, info, packed)
        state["calls"] += 1
        if state["calls"] == 20:
            ops.reset_opa(params, optimizers, state, 0.05)


ROUNDS = {"refine_start_iter": 2, "refine_every": 5}
PARTS = {
    "loss": lambda: {"losses": [splatwise.PhotometricLoss(), Decoded()]},
    "module": lambda: {"modules": [Zoom()]},
    "densifier": lambda: {"densifier": Cloner(), "losses": [Decoded()]},
    "schedule": lambda: {"schedule": Gentle(), "losses": [Decoded()]},
    "DefaultStrategy": lambda: {"densifier": splatwise.DefaultStrategy(**ROUNDS, absgrad=True)},
    "MCMCStrategy": lambda: {"densifier": splatwise.MCMCStrategy(**ROUNDS, noise_lr=1e2)},
    "subclass": lambda: {"densifier": Fading(**ROUNDS), "losses": [Decoded()]},
}


@pytest.mark.parametrize("name", PARTS)
def test_own_parts_change_the_model_and_resume_to_the_same_bits(capture, tmp_path, name):
    given, random = {"start": labelled(capture)}, torch.get_rng_state()
    whole = Trainer(capture, CONFIG, **given, **PARTS[name]())
    for _ in range(12):
        whole.step()
    whole.save(tmp_path / "run.npz")
    want = whole.train()
    assert torch.equal(torch.get_rng_state(), random)

    resumed = Trainer(capture, resume=tmp_path / "run.npz", **given, **PARTS[name]())
    assert_identical(named(resumed.train()), named(want))
    assert not same_bits(want, Trainer(capture, CONFIG, **given).train())
    with pytest.raises(InputError, match="trained with other losses, modules"):
        Trainer(capture, resume=tmp_path / "run.npz", **given)


def test_own_parts_work_on_every_back_end(kernels, capture):
    def trained(backend):
        parts = {"losses": [splatwise.PhotometricLoss(), Decoded()], "modules": [Zoom()]}
        parts |= {"densifier": Fading(**ROUNDS, absgrad=True), "start": labelled(capture)}
        trainer = Trainer(capture, replace(CONFIG, steps=3, backend=backend), **parts)
        trainer.train()
        names = ("moments", "moments/features", "adam/modules/0/log_zoom/moments")
        names += ("adam/losses/1/head/moments", "densifier/tensors/grad2d")
        return {name: x.cpu() for name, x in trainer._train_state.arrays() if name in names}

    got, want = trained(kernels.name), trained("reference")
    assert len(want) == 5
    assert_close(got, want, 2e-2)  # Adam's first steps magnify rounding in the faintest gradients


@pytest.mark.parametrize("strategy", ["budget", "default", "mcmc"])
def test_attributes_are_trained_follow_densification_and_are_saved(capture, tmp_path, strategy):
    start = labelled(capture)
    start = replace(start, attributes={**start.attributes, "colour": start.sh0[:, 0].clone()})
    config = TrainConfig(
        steps=60, max_gaussians=160, strategy=strategy, lr=splatwise.LearningRates(sh0=0)
    )

    class Features(splatwise.Schedule):
        def rates(self, step):
            return super().rates(step) | {"features": 0.05}

    losses = [splatwise.PhotometricLoss(), Decoded()]
    splats = Trainer(capture, config, start=start, losses=losses, schedule=Features()).train()
    assert len(splats) > len(start)
    assert splats.attributes["features"].std() > 0.01
    assert torch.equal(splats.attributes["colour"], splats.sh0[:, 0])
    assert torch.equal(start.sh0[splats.attributes["label"]], splats.sh0)
    for name in ("model.ply", "model.npz"):
        splatwise.save(tmp_path / name, splats)
        assert_identical(splatwise.load(tmp_path / name).attributes, splats.attributes)


def test_a_module_can_learn_the_focal_length(capture):
    model = Trainer(capture, TrainConfig(steps=300, max_gaussians=600, sh_degree=0)).train()

    class Frozen(splatwise.Schedule):
        def rates(self, step):
            return dict.fromkeys(super().rates(step), 0.0)

    def zoomed(view):
        return replace(
            view, camera=replace(view.camera, K=view.camera.K * torch.tensor([1.1, 1.1, 1]))
        )

    wrong, zoom = replace(capture, views=tuple(map(zoomed, capture.views))), Zoom()
    parts = {"modules": [zoom], "schedule": Frozen(), "densifier": splatwise.Densifier()}
    after = Trainer(wrong, TrainConfig(steps=100, sh_degree=0), start=model, **parts).train()
    assert same_bits(after, model)
    assert 1.1 * zoom.log_zoom.exp().item() == pytest.approx(1, abs=0.01)


def test_gsplats_own_strategy_grows_the_model_as_ours_does(capture):
    theirs = require("gsplat").DefaultStrategy(**ROUNDS)
    config = replace(CONFIG, steps=6)
    got, want = (
        Trainer(capture, config, densifier=strategy).train()
        for strategy in (theirs, splatwise.DefaultStrategy(**ROUNDS))
    )
    assert len(got) == len(want) > len(capture.points)


@pytest.mark.parametrize("base", [splatwise.DefaultStrategy, splatwise.MCMCStrategy])
def test_a_strategy_that_passes_its_keywords_on_trains_as_its_base_does(capture, base):
    class Passing(base):
        def initialize_state(self, **kwargs):
            return super().initialize_state(**kwargs)

        def step_post_backward(self, *args, **kwargs):
            super().step_post_backward(*args, **kwargs)

    config, rounds = replace(CONFIG, steps=6), {"refine_start_iter": 1, "refine_every": 4}
    got, want = (Trainer(capture, config, densifier=x(**rounds)).train() for x in (Passing, base))
    assert same_bits(got, want)


def test_losses_from_an_iterator_are_not_used_up_by_checking(capture):
    got, want = (
        Trainer(capture, CONFIG, losses=kind([splatwise.PhotometricLoss(1.0)])).step()
        for kind in (iter, list)
    )
    assert got == want


class Wide(splatwise.Loss):
    def forward(self, render, sample):
        return render.alpha


class Unasked(splatwise.Loss):
    def forward(self, render, sample):
        return render.depth.mean()


class Emptying(splatwise.Densifier):
    def after_step(self, model, step):
        model.select(model["opacities"] > 100)


class Misspelled(splatwise.Schedule):
    def rates(self, step):
        return super().rates(step) | {"mean": 1.0}


@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        ({"losses": [Wide]}, TypeError, "expected an instance of splatwise.Loss"),
        ({"densifier": "mcmc"}, TypeError, "splatwise.Densifier or splatwise.Strategy"),
        ({"losses": []}, InputError, "losses is empty"),
        ({"losses": [Wide()]}, TypeError, r"Wide returned shape \[24, 32\]"),
        ({"losses": [Unasked()]}, AttributeError, "no depth; name it in `planes`"),
        ({"losses": [Decoded()]}, InputError, "no plane 'features'"),
        ({"densifier": Emptying()}, ValueError, "expected one or more"),
        ({"schedule": Misspelled()}, ValueError, "the schedule has rates for .*'mean'"),
    ],
)
def test_a_wrong_part_is_named(capture, parts, error, message):
    with pytest.raises(error, match=message):
        Trainer(capture, CONFIG, **parts).step()


def test_a_setting_that_own_parts_would_void_is_refused_or_warned_of(capture):
    with pytest.raises(InputError, match="ssim_weight has no effect with losses"):
        Trainer(capture, TrainConfig(ssim_weight=0.5), losses=[splatwise.PhotometricLoss()])
    with pytest.warns(UserWarning, match="past max_gaussians"):
        Trainer(capture, TrainConfig(steps=5, max_gaussians=50), densifier=Cloner()).train()
