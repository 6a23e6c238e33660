"""Calls from several Python threads, and from a DataLoader's workers."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.utils.data import DataLoader

import splatwise
from splatwise.training.step import train_step
from tests.harness import Backend, assert_identical
from tests.scenes import cloud
from tests.training.steps import run

SCENES = [cloud(2000, size=(150, 110), sh_degree=1, seed=seed) for seed in range(4)]


def test_python_threads_can_render_at_once(kernels, set_threads):
    set_threads(2)  # so that each of them starts a team
    scenes = SCENES if kernels.name.startswith("cpu") else [cloud(seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(kernels.render, scenes))
    for got, scene in zip(results, scenes, strict=True):
        assert_identical(got, kernels.render(scene))


def test_python_threads_can_train_at_once():
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda degree: run(train_step, degree), range(3)))
    for degree, got in enumerate(results):
        assert_identical(got, run(train_step, degree))


def draw(scene):
    return splatwise.rasterization(**scene)[0]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, workers are not forked")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_forked_workers_can_render_after_their_parent_has(set_threads):
    set_threads(2)  # the parent then has OpenMP workers, which its children lack
    want = [Backend("cpu").render(scene)["image"] for scene in SCENES]
    workers = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 300}
    loader = DataLoader(SCENES, batch_size=None, collate_fn=draw, **workers)
    assert_identical(dict(enumerate(loader)), dict(enumerate(want)))
    assert draw(SCENES[0]).equal(want[0])
