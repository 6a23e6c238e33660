"""What `on_webgpu` sends to the device, what it leaves, and that a model cannot tell."""

import copy
import gc
import io
import operator
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from splatwise import FallbackWarning, spatial
from splatwise.core.errors import InputError

assert_close = partial(torch.testing.assert_close, rtol=1e-5, atol=1e-5)


@pytest.fixture
def x():
    return torch.randn(2, 4, 6, 7)


def lift(x):
    """A copy, which under `on_webgpu` is on the device."""
    return F.max_pool2d(x, 1)


def compare(program, *inputs):
    """The record of a run that gives what PyTorch alone does."""
    want = program(*inputs)
    with spatial.on_webgpu() as record:
        got = program(*inputs)
    assert_close(got, want)
    return record


def normalization():
    layer = nn.BatchNorm2d(4).eval()
    for values in layer.weight, layer.bias, layer.running_mean, layer.running_var:
        values.uniform_(0.5, 2)
    return layer


ACTIVATIONS = [
    *(kind(inplace=flag) for kind in (nn.ReLU, nn.ReLU6, nn.SiLU) for flag in (False, True)),
    *(nn.LeakyReLU(0.2), nn.Hardtanh(-2, 3), nn.Hardswish(), nn.Hardsigmoid(inplace=True)),
    *(nn.Sigmoid(), nn.Tanh(), nn.GELU(), nn.GELU("tanh")),
    *(torch.relu_, torch.Tensor.sigmoid_, F.tanh, partial(F.leaky_relu_, negative_slope=0.3)),
]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_runs_there_and_changes_its_input_only_if_asked(activation):
    def program(x):
        before = lift(x)
        after = activation(before)
        return before, after, after is before

    values = torch.cat([torch.linspace(-8, 8, 500), torch.tensor([0, -1e4, 1e4, -100, 100])])
    assert compare(program, values.view(1, 1, 5, -1)).ran.total() == 2


@pytest.mark.parametrize("shape", [(2, 4, 6, 7), (4, 1, 1), (2, 1, 6, 1), (7,), ()])
def test_sums_and_products_broadcast_either_operand(x, shape):
    def program(x, other):
        y, small = lift(x), lift(x[:1, :, :1, :1])
        y += other
        y *= y
        return other + y, torch.add(y, small, alpha=-2), small * y, 3 * y + 1, y.add(2, alpha=3)

    record = compare(program, x, torch.randn(shape))
    assert record.ran == Counter(max_pool2d=2, add=5, mul=3)


def test_a_residual_block_crosses_once_each_way(x):
    layers = nn.Conv2d(4, 4, 3, padding=1), normalization(), nn.ReLU(True), nn.Dropout().eval()
    block = nn.Sequential(*layers, nn.ConvTranspose2d(4, 4, 2, 2), nn.MaxPool2d(2))

    def program(x):
        y = F.interpolate(x, scale_factor=2).contiguous()
        assert (y.shape, y.size(1), y.dim(), y.dtype, len(y)) == ((2, 4, 12, 14), 4, 4, x.dtype, 2)
        return block(y).add_(y).sum(dim=1)

    with torch.inference_mode():
        record = compare(program, x)
    assert (record.uploads, record.weight_uploads, record.downloads) == (1, 5, 1)
    assert record.ran.total() == 7


def test_direct_calls_join_the_run(x, device):
    with spatial.on_webgpu(str(device.adapter.index)) as record:
        tokens = spatial.patch_embed(lift(x), torch.ones(5, 4, 2, 2)).relu()
    assert record.ran == Counter(max_pool2d=1, patch_embed=1, relu=1)
    assert (record.adapter, record.downloads) == (str(device.adapter), 0)
    assert_close(tokens, spatial.patch_embed(x, torch.ones(5, 4, 2, 2)).relu())


def test_an_unknown_adapter_is_refused():
    with pytest.raises(InputError, match="no WebGPU adapter 'abacus'"), spatial.on_webgpu("abacus"):
        pass


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net[0].weight.mul_(2),
        lambda net: net[0].weight.data.copy_(net[0].weight.flip(3)),
        lambda net: np.negative(view := net[0].bias.detach().numpy(), out=view),
        lambda net: setattr(net[0].weight, "data", torch.randn(4, 4, 1, 1)),
        lambda net: net[1].running_var.data.add_(1),
        lambda net: setattr(net[1], "eps", 1.0),
    ],
)
def test_weights_are_uploaded_again_only_when_they_change(x, change):
    net = nn.Sequential(nn.Conv2d(4, 4, 3), normalization())
    assert [compare(net, x).weight_uploads for _ in range(2)] == [3, 0]
    change(net)
    assert [compare(net, x).weight_uploads for _ in range(2)] == [1, 0]


def test_one_weight_can_serve_in_several_ways(x):
    weight = torch.randn(4, 4, 2, 2)
    transposed = partial(F.conv_transpose2d, x, weight)
    compare(lambda: [F.conv2d(x, weight), transposed(), transposed(stride=2), transposed(groups=2)])


def test_uploading_a_weight_does_not_keep_it_alive(x):
    layer = nn.Conv2d(4, 4, 3)
    compare(layer, x)
    weight = weakref.ref(layer.weight)
    del layer
    gc.collect()
    assert weight() is None


def test_views_and_their_base_see_each_others_writes(x):
    def program(x):
        base = lift(x)
        view, array = base[:, 1:], base.numpy()
        base.relu_()
        view += 1
        array[0] *= 2
        other = lift(x)
        other[0, 0] = 5
        other.transpose_(2, 3)
        target = x.clone().add_(lift(x))
        torch.mul(lift(x), 2, out=(written := lift(x)))
        return view, lift(base), lift(other), other.shape, target, written

    compare(program, x)


def reloaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "read",
    [
        operator.methodcaller("tolist"),
        operator.attrgetter("data"),
        lambda y: torch.cat([y, y]),
        torch.from_dlpack,
        lambda y: torch.as_tensor(y) + 0,
        lambda y: ThreadPoolExecutor(1).submit(torch.neg, y).result(),
        lambda y: repr(y) == repr(y.clone()),
        np.asarray,
        copy.deepcopy,
        reloaded,
    ],
)
def test_a_result_is_a_tensor_like_any_other_inside_the_context_and_after_it(x, read):
    with torch.inference_mode(), spatial.on_webgpu():
        inside, kept = read(lift(x)), lift(x)
    assert_close([inside, read(kept)], [read(x)] * 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_gets_the_values(x):
    traced = torch.jit.trace(nn.Softmax(dim=1), x)
    compare(lambda x: traced(lift(x)), x)


def test_code_that_takes_a_bare_pointer_gets_an_error(x):
    with spatial.on_webgpu(), pytest.raises(RuntimeError, match="data pointer"):
        torch.utils.dlpack.to_dlpack(lift(x))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_a_compiled_model_gets_the_values(x):
    net = nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU(), nn.Upsample(scale_factor=2))
    with spatial.on_webgpu():
        got = torch.compile(net, backend="aot_eager")(lift(x))
    assert_close(got, net(x))


def test_other_threads_and_later_calls_are_left_alone(x):
    with spatial.on_webgpu() as outer:
        thread = threading.Thread(target=lift, args=[x])
        thread.start()
        thread.join()
        with spatial.on_webgpu() as inner:
            y = lift(x)
        y.relu_()
    assert type(lift(x)) is torch.Tensor
    assert (outer.ran, inner.ran) == (Counter(relu=1), Counter(max_pool2d=1))
    assert_close(y, x.relu())


def under_autocast(x):
    with torch.autocast("cpu"):
        return F.conv2d(x, x)


def tangent(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(lift(forward_ad.make_dual(x, 2 * x))).tangent


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda x: lift(x.double()), "float64"),
        (lambda x: F.interpolate(lift(x), 3, mode="bicubic", antialias=True), "antialias"),
        (lambda x: F.interpolate(lift(x), 3, mode="area"), "mode is 'area'"),
        (lambda x: F.interpolate(x[0], 3), "expected 4 dimensions"),
        (lambda x: F.max_pool2d(lift(x), 2, return_indices=True), "return_indices"),
        (lambda x: F.max_pool2d_with_indices(x, 2), "return_indices"),
        (lambda x: F.interpolate(lift(x), 40), "buffers of up to 4,000"),
        (torch.vmap(lift), "torch.func"),
        (under_autocast, "autocast"),
        (tangent, "needs a gradient"),
    ],
)
def test_a_call_that_the_kernels_cannot_serve_runs_in_pytorch_with_one_warning(
    x, device, program, reason
):
    with device.restricted(words=1000), pytest.warns(FallbackWarning, match=reason) as caught:
        record = compare(lambda x: [program(x), program(x)], x)
    assert record.declined.total() == 2
    assert [x.category for x in caught].count(FallbackWarning) == 1


def test_training_layers_run_in_pytorch(x):
    def program(x):
        torch.manual_seed(1)
        layer = nn.BatchNorm2d(4)
        return layer(lift(x)), layer.running_mean, F.dropout(lift(x))

    assert compare(program, x).ran == Counter(max_pool2d=2)


@pytest.mark.parametrize(
    "mistake", [lambda x: F.conv2d(x, x[:, :3]), lambda x: lift(x[:1]).add_(x), lambda x: x + x.mT]
)
def test_a_mistake_gets_pytorchs_own_error(x, mistake):
    with pytest.raises(RuntimeError) as expected:
        mistake(x)
    with spatial.on_webgpu(), pytest.raises(RuntimeError) as raised:
        mistake(lift(x))
    assert str(raised.value) == str(expected.value)


class Squared(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, upstream):
        return 2 * context.saved_tensors[0] * upstream


def changed_in_place(layer, x):
    y = lift(x)
    y.mul_(layer.bias.view(4, 1, 1))
    return Squared.apply(y)


@pytest.mark.filterwarnings("ignore::splatwise.FallbackWarning")
@pytest.mark.parametrize(
    "forward",
    [
        lambda layer, x: layer(lift(x)).relu(),
        lambda layer, x: lift(x) * layer.bias.view(4, 1, 1),
        lambda layer, x: F.batch_norm(lift(x), x[0, :, 0, 0], torch.ones(4), layer.bias),
        lambda layer, x: lift(checkpoint(layer, x.clone().requires_grad_(), use_reentrant=True)),
        lambda layer, x: checkpoint(layer, lift(x), use_reentrant=False),
        changed_in_place,
    ],
)
def test_gradients_are_pytorchs(x, forward):
    layer = nn.Conv2d(4, 4, 3)

    def program(x):
        layer.zero_grad()
        forward(layer, x).square().mean().backward()
        assert layer.bias.grad.any()
        return layer.weight.grad, layer.bias.grad

    with torch.enable_grad():
        compare(program, x)


def test_a_result_can_become_a_leaf(x):
    def program(x):
        leaf = lift(x)
        leaf.requires_grad = True
        (Squared.apply(leaf) + leaf.sin()).sum().backward()
        leaf.requires_grad = False
        return leaf.grad, leaf.requires_grad

    with torch.enable_grad():
        compare(program, x)


def test_the_example_in_the_manual_runs(pytestconfig):
    text, names = (pytestconfig.rootpath / "docs/spatial.md").read_text(encoding="utf-8"), {}
    exec(text.split("```python\n")[1].split("```")[0], names)
    assert names["record"].ran == Counter(conv2d=1, relu=1, interpolate=1)
