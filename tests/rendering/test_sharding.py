"""`distributed=True` on two ranks under torchrun, over loopback, against one rank."""

import sys
from pathlib import Path

import pytest
import torch

from splatwise.distributed import cli
from tests.harness import Backend, assert_close, assert_identical, draw, weighted_sum
from tests.modes import in_mode
from tests.scenes import PER_GAUSSIAN, cloud, subset
from tests.support import on_two_ranks

# Each mode, with the number of the 90 Gaussians that rank 0 holds. Each rank owns two cameras.
CASES = {
    "packed": 31,
    "dense antialiased show=RGB+ED": 70,
    "packed opencv radial_order": 0,
    "dense fisheye": 90,
    "packed eval3d ut rolling hit normals": 31,
}
CPU = Backend("cpu", calibrates_rays=True)


def whole(mode):
    scene = cloud(90, 4, sh_degree=1, backgrounds=True)
    scene["means"][80] = scene["means"][0]  # a tie in depth, between ranks
    return in_mode(mode, scene)


def shares(mode, rank):
    return slice(*[0, CASES[mode], 90][rank : rank + 2]), slice(2 * rank, 2 * rank + 2)


def one_rank(local_rank, rank, size, folder):
    seen = {}
    for mode in CASES:
        gaussians, cameras = shares(mode, rank)
        scene = subset(whole(mode), gaussians)
        for name, x in scene.items():
            if isinstance(x, torch.Tensor) and name not in PER_GAUSSIAN:
                scene[name] = x[cameras]
        seen[mode] = CPU.render(scene, distributed=True)
    lone = CPU.leaves(cloud(20, seed=rank))
    lone["Ks"].requires_grad_(rank == 0)
    weighted_sum(*draw(lone | {"distributed": True})[0].values()).backward()
    seen["lone"] = lone["Ks"].grad
    try:
        CPU.render(cloud(5, 1 + rank), distributed=True)
    except ValueError as error:
        seen["refusal"] = str(error)
    torch.save(seen, Path(folder, f"{rank}.pt"))


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    on_two_ranks(__name__, folder)
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.parametrize("mode", CASES)
def test_two_ranks_give_one_ranks_images_and_gradients(ranks, mode):
    def both_losses(*planes):
        return sum(weighted_sum(*(x[shares(mode, rank)[1]] for x in planes)) for rank in range(2))

    want = CPU.render(whole(mode), both_losses)
    del want["d_means2d"]
    got = {name: torch.cat([seen[mode][name] for seen in ranks]) for name in want}
    assert_identical(got, {name: want[name] for name in ("image", "alpha")})
    assert_close(got, want, 1e-5)


def test_one_rank_alone_may_learn_its_intrinsics(ranks):
    first, second = cloud(20, seed=0), cloud(20, seed=1)
    both = first | {name: torch.cat([first[name], second[name]]) for name in PER_GAUSSIAN}
    assert_close({"d_Ks": ranks[0]["lone"]}, {"d_Ks": CPU.render(both)["d_Ks"]}, 1e-5)
    assert ranks[1]["lone"] is None


def test_unequal_numbers_of_cameras_are_refused_on_every_rank(ranks):
    assert all("the same number of cameras" in seen["refusal"] for seen in ranks)


if __name__ == "__main__":
    cli(one_rank, sys.argv[1])
