"""Whatever is done between the two passes, a gradient is right or there is an error."""

import pytest
import torch

import splatwise
from splatwise.backends.cpu import compositing
from splatwise.utils import depth_to_normal
from tests.harness import assert_identical, gradients, weighted_sum
from tests.scenes import Dice, cloud

SCENE = cloud(12, 2, size=(9, 7), sh_degree=1, backgrounds=True)
GEOMETRY = {x: SCENE[x] for x in ("means", "quats", "scales", "viewmats", "Ks", "width", "height")}
IMAGES = {"image": Dice(1).uniform(0, 1, 7, 9, 3), "target": Dice(2).uniform(0, 1, 7, 9, 3)}


def listed():
    meta = splatwise.rasterization(**SCENE, packed=False)[2]
    names = "means2d", "conics", "opacities", "isect_offsets", "flatten_ids", "tile_size"
    more = {"colors": Dice(3).normal(2, 12, 3), "masks": torch.ones(2, 1, 1, dtype=torch.bool)}
    return {name: meta[name] for name in names} | more | {"image_width": 9, "image_height": 7}


def harmonics():
    masks = torch.arange(12) % 3 > 0
    return {"degrees_to_use": 1, "dirs": SCENE["means"], "coeffs": SCENE["colors"], "masks": masks}


def depth_map():
    depths = Dice(4).uniform(1, 2, 2, 7, 9, 1)
    return {"depths": depths, "camtoworlds": SCENE["viewmats"], "Ks": SCENE["Ks"]}


CALLS = {
    "packed": (splatwise.rasterization, lambda: SCENE | {"render_mode": "RGB+ED"}),
    "dense": (splatwise.rasterization, lambda: SCENE | {"packed": False}),
    "ut eval3d": (splatwise.rasterization, lambda: SCENE | {"with_ut": True, "with_eval3d": True}),
    "2dgs": (splatwise.rasterization_2dgs, lambda: SCENE | {"render_mode": "RGB+D"}),
    "projection": (splatwise.fully_fused_projection, lambda: GEOMETRY | {"covars": None}),
    "2dgs projection": (splatwise.fully_fused_projection_2dgs, lambda: GEOMETRY | {"packed": True}),
    "lists": (splatwise.rasterize_to_pixels, listed),
    "harmonics": (splatwise.spherical_harmonics, harmonics),
    "loss": (splatwise.photometric_loss, lambda: IMAGES),
    "normals": (depth_to_normal, depth_map),
}


def called(backend, function, arguments):
    """The inputs, every tensor that the caller can then reach, and a linear loss."""
    leaves = backend.leaves(
        {k: x.clone() if torch.is_tensor(x) else x for k, x in arguments.items()}
    )
    results = function(**leaves)
    results = [*results] if isinstance(results, tuple) else [results]
    meta = results.pop() if isinstance(results[-1], dict) else {}
    loss = weighted_sum(*(x for x in results if x is not None and x.requires_grad))
    reached = leaves | dict(enumerate(results)) | {f"meta {k}": x for k, x in meta.items()}
    return leaves, {k: x for k, x in reached.items() if torch.is_tensor(x)}, loss


def check_edits(backend, call):
    """Returns the names of what may be edited."""
    function, arguments = CALLS[call][0], CALLS[call][1]()
    leaves, reached, loss = called(backend, function, arguments)
    loss.backward()
    want, allowed = gradients(leaves), set()
    for name in reached:
        leaves, reached, loss = called(backend, function, arguments)
        reached[name].detach().zero_()
        try:
            loss.backward()
        except RuntimeError as error:
            if "inplace" not in str(error):
                raise
        else:
            allowed.add(name)
            assert all(torch.equal(x, want[k]) for k, x in gradients(leaves).items()), name
    return allowed


@pytest.mark.parametrize("call", CALLS)
def test_an_edit_in_place_changes_no_gradient_or_raises(backend, call):
    allowed = check_edits(backend, call)
    assert call != "dense" or {0, 1, "meta depths"} <= allowed


def test_so_too_for_an_image_that_is_drawn_again_in_parts(cpu, monkeypatch):
    monkeypatch.setattr(compositing, "MAX_PAIRS", 4)
    monkeypatch.setitem(CALLS, "wide", (splatwise.rasterization, lambda: cloud(30, size=(40, 7))))
    assert "meta depths" in check_edits(cpu, "wide")


@pytest.mark.parametrize("name", ["means2d", "radii", "depths"])
def test_tile_lists_are_not_built_from_edited_splats(name):
    meta = splatwise.rasterization(**SCENE)[2]
    meta[name].zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
        meta["isect_ids"]


@pytest.mark.parametrize("call", CALLS)
def test_a_gradient_may_have_a_graph_but_no_derivative(backend, call):
    leaves, _, loss = called(backend, CALLS[call][0], CALLS[call][1]())
    first = next(x for x in leaves.values() if torch.is_tensor(x))
    (want,) = torch.autograd.grad(loss, first, retain_graph=True)
    (got,) = torch.autograd.grad(loss, first, create_graph=True)
    assert torch.equal(got, want)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(got.square().sum() + first.sum(), first)


def test_a_gradient_that_is_zeroed_in_place_comes_again(backend):
    leaves = backend.leaves(IMAGES)
    score = splatwise.ssim(**leaves)
    score.backward(retain_graph=True)
    want = {name: x.clone() for name, x in gradients(leaves).items()}
    for gradient in gradients(leaves).values():
        gradient.zero_()
    score.backward()
    assert_identical(gradients(leaves), want)
