"""Recipes, modes and starting points, on a tiny demo capture."""

from dataclasses import replace

import pytest
import torch

import splatwise
from splatwise.core.splats import as_discs, as_ellipsoids
from splatwise.formats.ply import write_ply
from splatwise.strategy.ops import duplicate, reset_opa
from splatwise.training.config import LearningRates, TrainConfig
from splatwise.training.coverage import Coverage
from splatwise.training.densify.strategy import as_parameters
from splatwise.training.model import named
from splatwise.training.recipes import RECIPES
from tests.harness import assert_identical
from tests.scenes import Dice
from tests.training.courses import Course, cut_out, scaled, tiny_capture

STRATEGIES = ["budget", "default", "mcmc"]
MODES = {
    **{name: {"strategy": name} for name in STRATEGIES},
    "exposure": {"exposure": True, "selective_adam": True},
    "random": {"background": "random"},
    "poses": {"refine_poses": True, "exposure": True, "batch_size": 2},
    "2dgs": {"model": "2dgs"},
    "2dgs mcmc": {"model": "2dgs", "strategy": "mcmc"},
}
SHORT = {"steps": 60, "max_gaussians": 160}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return tiny_capture(tmp_path_factory.mktemp("capture"))


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_learns_within_its_cap_and_resumes_exactly(capture, set_threads, mode):
    set_threads(1)
    settings = {"alter": cut_out, **SHORT, **MODES[mode]}
    whole = Course(capture, **settings)
    before, seeds = whole.psnr(), len(whole.train_state)
    saved = whole.run(end=22).arrays()
    whole.run(start=22)
    assert seeds < max(whole.sizes) <= 160
    assert whole.psnr() > before + 0.5

    with torch.random.fork_rng():
        untouched = torch.manual_seed(123).get_state()
        resumed = Course(capture, **settings)
        resumed.restore(saved)
        assert_identical(resumed.run(start=22).arrays(), whole.arrays())
        assert torch.equal(torch.get_rng_state(), untouched)


def test_corrections_and_discs_repeat_at_any_thread_count(tmp_path, set_threads):
    capture, results = tiny_capture(tmp_path, views=2, size=(240, 180), points=4000), []
    for threads in (1, 3):
        set_threads(threads)
        course = Course(capture, steps=4, model="2dgs", exposure=True, refine_poses=True)
        results.append(course.run(start=2).arrays())
    assert_identical(*results)


@pytest.mark.parametrize("mode", ["default", "mcmc", "poses", "2dgs"])
def test_units_do_not_matter(capture, mode):
    plain, *others = (
        Course(scaled(capture, factor), steps=30, max_gaussians=160, **MODES[mode]).run().psnr()
        for factor in (1, 1e-3, 1e3)
    )
    assert others == pytest.approx([plain, plain], abs=0.1)


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({}, {"seed": 1}),
        ({}, {"antialiased": True}),
        ({}, {"background": (1.0, 1.0, 1.0)}),
        ({}, {"background": "random"}),
        ({}, {"batch_size": 2}),
        ({"exposure": True}, {"lr": LearningRates(exposure=0.5)}),
        ({"refine_poses": True}, {"lr": LearningRates(poses=0.1)}),
        ({}, {"normal_weight": 0.1}),
        ({}, {"distortion_weight": 0.1}),
        ({}, {"lr": LearningRates(means=1e-2)}),
        ({"model": "2dgs"}, {"normal_weight": 0.0}),
        ({"model": "2dgs"}, {"distortion_weight": 0.0}),
    ],
    ids=lambda settings: "+".join(settings),
)
def test_settings_are_honoured(capture, base, change):
    plain, changed = (Course(capture, steps=4, **base, **x).run().arrays() for x in ({}, change))
    assert not torch.equal(plain["values"], changed["values"])


def test_the_reference_back_end_trains_as_the_kernels_do(capture):
    got, want = (Course(capture, steps=3, backend=x).run().psnr() for x in ("reference", "cpu"))
    assert got == pytest.approx(want, abs=0.01)


def test_each_pass_visits_every_view_in_a_new_order(capture):
    train_state = Course(capture, batch_size=4).train_state
    order = [index for step in range(5) for index, _ in train_state.wanted(step)]
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]


def test_the_default_strategys_schedule_is_gsplats_fitted_to_the_run(capture):
    full, short, long = (
        Course(capture, strategy="default", steps=steps).train_state.parts
        for steps in (7000, 3500, 30_000)
    )
    strategy, halved = full.densifier.strategy, short.densifier.strategy
    assert (strategy.refine_start_iter, strategy.refine_stop_iter) == (500, 3500)
    assert (strategy.refine_every, strategy.reset_opacities) == (100, False)
    assert [full.schedule.sh_degree(step) for step in (999, 1000, 3000)] == [0, 1, 3]
    assert full.schedule.rates(7000)["means"] == pytest.approx(1.6e-6)
    assert (halved.refine_start_iter, halved.refine_stop_iter) == (250, 1750)
    assert long.densifier.strategy == splatwise.DefaultStrategy()


def test_moments_follow_a_strategys_edits(capture):
    model = Course(capture, steps=4).run().train_state.model
    before, count = model.state.moments.clone(), len(model)
    means = model["means"].clone()
    with as_parameters(model, dict.fromkeys(model.parameters(), 0.0), 4) as editable:
        duplicate(*editable, {}, torch.arange(count) < 7)
        reset_opa(*editable, {}, 0.01)
    old = model.state.moments.flatten(1).any(1)
    assert (len(model), old.sum()) == (count + 7, before.flatten(1).any(1).sum())
    sources = (model["means"][old, None] == means).all(-1).int().argmax(1)
    before[..., 3] = 0
    assert torch.equal(model.state.moments[old], before[sources])


@pytest.mark.filterwarnings("ignore:.*nearly transparent")
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_run_that_would_prune_everything_keeps_survivors(capture, strategy):
    course = Course(capture, strategy=strategy, **SHORT)
    course.train_state.model["opacities"].fill_(-20)
    assert min(course.run().sizes) > 0
    assert all(x.isfinite().all() for x in course.arrays().values())


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_cap_holds_with_more_seeds_than_it_allows(capture, strategy):
    course = Course(capture, strategy=strategy, steps=60, max_gaussians=30)
    assert len(course.train_state) == 30
    assert max(course.run().sizes) <= 30


@pytest.mark.parametrize("mode", ["exposure", "poses"])
def test_a_photo_that_is_not_finite_is_counted_and_changes_nothing(capture, mode):
    course = Course(capture, **SHORT, **MODES[mode])
    before, train_state = course.arrays(), course.train_state
    photos = [(index, photo * torch.nan) for index, photo in course.photos(0)]
    assert train_state.step(0, photos).not_finite > 0
    del before["statistics"]
    assert_identical(course.arrays(), before)


@pytest.fixture(scope="module")
def learned(capture):
    return Course(capture, steps=20, max_gaussians=160, sh_degree=2).run().train_state.splats()


def started_from(splats, capture, tmp_path, **settings):
    write_ply(tmp_path / "start.ply", splats)
    return Course(capture, init=tmp_path / "start.ply", **settings)


def test_a_ply_is_taken_up_as_it_is_with_all_its_bands(capture, learned, tmp_path):
    course = started_from(learned, capture, tmp_path, sh_degree=4)
    start = course.train_state.splats()
    assert_identical(named(replace(start, shN=start.shN[:, :8])), named(learned))
    assert not start.shN[:, 8:].any()
    assert not torch.equal(course.run(end=1).train_state.splats().shN[:, 7], learned.shN[:, 7])


def test_a_ply_is_cut_down_with_a_warning(capture, learned, tmp_path):
    with pytest.warns(UserWarning, match="SH degree 2"):
        start = started_from(learned, capture, tmp_path, sh_degree=1).train_state.splats()
    assert torch.equal(start.shN, learned.shN[:, :3])

    hidden = torch.arange(len(learned)) >= 40
    faded = replace(learned, opacity_logits=learned.opacity_logits.masked_fill(hidden, -torch.inf))
    with pytest.warns(UserWarning, match="max_gaussians"):
        start = started_from(faded, capture, tmp_path, max_gaussians=40).train_state.splats()
    assert torch.equal(start.means, learned.means[:40])


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.filterwarnings("error")
def test_the_budget_has_room_for_all_of_a_ply(capture, learned, tmp_path, strategy):
    large = learned[torch.arange(3000) % len(learned)]
    course = started_from(large, capture, tmp_path, strategy=strategy)
    assert course.plan.max_gaussians >= len(course.train_state) == 3000


def test_a_budget_past_the_memory_is_warned_of(capture):
    with pytest.warns(UserWarning, match="2,400 GB"):
        RECIPES["budget"].plan(
            capture, capture.views, TrainConfig(max_gaussians=2 * 10**9), Coverage()
        )


def test_a_ply_is_moved_to_the_captures_origin(capture, learned, tmp_path):
    survey = replace(capture, origin=(5e5, 5.4e6, 10.0))
    elsewhere = replace(learned, origin=(5e5 + 0.25, 5.4e6 - 0.125, 10.0))
    start = started_from(elsewhere, survey, tmp_path).train_state.splats()
    assert start.origin == survey.origin
    torch.testing.assert_close(start.means, learned.means + torch.tensor([0.25, -0.125, 0]))


def test_a_ply_becomes_the_kind_of_model_that_is_asked_for(capture, learned, tmp_path):
    discs = started_from(learned, capture, tmp_path, model="2dgs").train_state.splats()
    assert discs.flat
    assert not started_from(discs, capture, tmp_path).train_state.splats().flat


def test_thin_ellipsoids_and_their_discs_look_alike(capture, learned):
    dice, count = Dice(0), len(learned)
    log_scales = dice.uniform(-3, -2, count, 3)
    log_scales[torch.arange(count), torch.arange(count) % 3] = -12
    thin = replace(learned, quats=dice.normal(count, 4), log_scales=log_scales)
    camera = capture.views[0].camera.resized(160, 120)
    want, again, flat = (
        splatwise.render(splats, camera, planes=["color"]).color
        for splats in (thin, as_ellipsoids(as_discs(thin)), as_discs(thin))
    )
    assert splatwise.psnr(again, want) > 70
    assert splatwise.psnr(flat, want) > 35
