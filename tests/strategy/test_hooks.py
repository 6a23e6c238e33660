"""The private methods and functions of gsplat's strategies, as subclasses use them."""

import inspect

import pytest
import torch
from torch.testing import assert_close

from splatwise.strategy import DefaultStrategy, MCMCStrategy, ops
from tests.strategy.test_default import SCHEDULE, model, run
from tests.strategy.test_mcmc import contents
from tests.support import require

HOOKS = {
    DefaultStrategy: ["_update_state", "_grow_gs", "_prune_gs"],
    MCMCStrategy: ["_relocate_gs", "_add_new_gs"],
}


@pytest.mark.parametrize("ours", HOOKS)
def test_the_hooks_take_gsplats_arguments(ours):
    theirs = getattr(require("gsplat"), ours.__name__)
    for name in HOOKS[ours]:
        got, want = (list(inspect.signature(getattr(x, name)).parameters) for x in (ours, theirs))
        assert got == want


def test_a_subclass_that_neither_grows_nor_prunes_keeps_the_count():
    calls = []

    class Still(DefaultStrategy):
        def _update_state(self, params, state, info, packed=False):
            super()._update_state(params, state, info, packed=packed)
            calls.append("update")

        def _grow_gs(self, params, optimizers, state, step):
            assert state["grad2d"].any()
            assert state["count"].shape == (200,)
            assert state["scene_scale"] == 1.5
            calls.append(("grow", step))
            return 0, 0

        def _prune_gs(self, params, optimizers, state, step):
            calls.append(("prune", step))
            return 0

    assert len(run(Still(**SCHEDULE), 4)[0]["means"]) == 200
    assert calls == [*["update"] * 4, ("grow", 3), ("prune", 3)]
    assert len(run(DefaultStrategy(**SCHEDULE), 4)[0]["means"]) != 200


def test_an_mcmc_subclass_may_relocate_without_adding():
    moved = []

    class Fixed(MCMCStrategy):
        def _relocate_gs(self, params, optimizers, binoms):
            moved.append(super()._relocate_gs(params, optimizers, binoms))
            return moved[-1]

        def _add_new_gs(self, params, optimizers, binoms):
            return 0

    params, optimizers = model()
    dead = int((params["opacities"].sigmoid() <= 0.005).sum())
    strategy = Fixed(refine_start_iter=0, refine_every=1)
    state = strategy.initialize_state(torch.Generator().manual_seed(0))
    strategy.step_post_backward(params, optimizers, state, 1, {}, lr=1e-4)
    assert moved == [dead] != [0]
    assert len(params["means"]) == 200


@pytest.mark.parametrize("names", [None, ["opacities"]])
def test_parameters_are_updated_as_by_gsplat(names):
    def halved(name, param):
        return torch.nn.Parameter(param[::2], requires_grad=param.requires_grad)

    def by_key(key, moment):
        return moment[::2] * len(key)

    results = []
    for module in (ops, require("gsplat.strategy.ops")):
        params, optimizers = model()
        module._update_param_with_optimizer(halved, by_key, params, optimizers, names)
        results.append(contents(params, optimizers))
    assert results[0][0]["opacities"].shape == (100,)
    assert_close(*results, rtol=0, atol=0)


def test_draws_follow_the_weights():
    weights = torch.tensor([0, 30.0, 10])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        shares = ops._multinomial_sample(weights, 10_000).bincount() / 10_000
        assert sorted(ops._multinomial_sample(weights, 2, replacement=False).tolist()) == [1, 2]
    assert_close(shares, weights / 40, rtol=0.05, atol=0)
