"""Under `torch.compile` and `torch.func`."""

import pytest
import torch
from torch.testing import assert_close

from splatwise import photometric_loss, rasterization
from splatwise.ops import compiling
from tests.scenes import PER_GAUSSIAN, Dice, cloud


@pytest.fixture(autouse=True)
def _nothing_compiled_before():
    yield
    torch.compiler.reset()


def learnable(**arguments):
    scene = cloud(**arguments)
    return scene | {"packed": False}, [scene[name].requires_grad_() for name in PER_GAUSSIAN]


def loss_of(scene):
    image, alpha, meta = rasterization(**scene | {"opacities": scene["opacities"] * 0.5})
    loss = photometric_loss(image, torch.full_like(image, 0.25)) + alpha.mean()
    if "extra_signals" in scene:
        loss = loss + meta["render_extra_signals"].square().mean()
    return loss, meta["radii"]


def in_one_graph(function):
    """It traces both passes as the default compiler does, but generates no code."""
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"render_mode": "RGB+ED", "extra_signals": Dice(1).normal(150, 2)}]
)
def test_a_render_and_its_loss_are_one_graph(options):
    scene, leaves = learnable(cameras=2, sh_degree=1, backgrounds=True)
    got, want = (f(scene | options) for f in (in_one_graph(loss_of), loss_of))
    assert_close(got, want)
    assert_close(*(torch.autograd.grad(loss, leaves) for loss, _ in (got, want)))


@pytest.mark.slow
def test_a_backward_pass_that_comes_late_draws_again():
    scene, leaves = learnable()
    compiled = in_one_graph(loss_of)
    first, *_ = (compiled(scene)[0] for _ in range(compiling._MOST_WAITING + 1))
    assert len(compiling._waiting) == compiling._MOST_WAITING
    assert_close(*(torch.autograd.grad(loss, leaves) for loss in (first, loss_of(scene)[0])))


@pytest.mark.slow
def test_the_model_may_grow_between_calls():
    compiled = in_one_graph(loss_of)
    for count in (50, 70, 90):
        scene, leaves = learnable(count=count)
        assert_close(*(torch.autograd.grad(f(scene)[0], leaves) for f in (compiled, loss_of)))


@pytest.mark.slow
def test_where_the_graph_may_break_the_whole_meta_is_there():
    scene, _ = learnable()
    render = torch.compile(lambda: rasterization(**scene | {"packed": True}), backend="aot_eager")
    image, _, meta = render()
    assert torch.autograd.grad(image.sum(), meta["means2d"])[0].any()
    assert meta["gaussian_ids"] is not None


@pytest.mark.slow
def test_one_graph_cannot_be_packed():
    with pytest.raises(Exception, match="needs packed to be off"):
        in_one_graph(loss_of)(cloud())


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacfwd, torch.func.vmap])
def test_torch_func_is_refused_by_name(transform):
    scene = cloud(5)
    means = scene.pop("means")
    with pytest.raises(RuntimeError, match=r"torch\.func's transforms.*batch axes"):
        transform(lambda x: rasterization(x, **scene)[0].sum())(
            means[None] if transform is torch.func.vmap else means
        )
