"""SelectiveAdam against its rule."""

import pytest
import torch
from torch.testing import assert_close

from splatwise import use_backend
from splatwise.optimizers import SelectiveAdam
from splatwise.optimizers.selective_adam import adam
from splatwise.strategy.ops import remove
from tests.emulator import emulating
from tests.emulator.memory import DEVICE, separate_memory
from tests.training_parts import assert_same_bits_at_any_thread_count


def optimize(shape, as_flags=torch.Tensor.bool, as_grad=torch.Tensor.clone, place=torch.Tensor.cpu):
    """Three steps' result, and that of the rule written out in float64."""
    rng = torch.Generator().manual_seed(0)
    param = torch.nn.Parameter(place(torch.randn(shape, generator=rng)))
    optimizer = SelectiveAdam([{"params": [param], "lr": 0.1}], eps=1e-3, betas=(0.8, 0.9))
    want, mean, square = param.detach().cpu().double(), *torch.zeros(2, *shape, dtype=torch.float64)
    for _ in range(3):
        grad, seen = torch.randn(shape, generator=rng), torch.rand(shape[0], generator=rng) < 0.6
        grad[~seen] = torch.nan
        param.grad = as_grad(grad).to(param)
        optimizer.step(as_flags(seen))
        assert_close(param.grad.to_dense().cpu().float(), grad, equal_nan=True)
        mean[seen] = 0.8 * mean[seen] + 0.2 * grad[seen]
        square[seen] = 0.9 * square[seen] + 0.1 * grad[seen] ** 2
        want[seen] -= 0.1 * mean[seen] / (square[seen].sqrt() + 1e-3)
    state = optimizer.state[param]
    got = param.data, state["exp_avg"], state["exp_avg_sq"]
    return [x.cpu().float() for x in got], (want.float(), mean.float(), square.float())


@pytest.mark.parametrize("shape", [(50,), (50, 3), (6000, 15, 3), (0, 3), (50, 0, 3)])
def test_only_visible_rows_follow_the_rule(shape):
    assert_close(*optimize(shape))


def test_float_flags_and_sparse_gradients():
    assert_close(*optimize((50, 3), torch.Tensor.float, lambda grad: grad.to_sparse(1)))


@pytest.mark.parametrize("shape", [(50,), (50, 15, 3), (0, 3), (50, 0, 3)])
def test_cuda_follows_the_rule(cuda, shape):
    assert_close(*optimize(shape, place=lambda x: x.to(cuda.device)))


def test_cuda_takes_any_flags_gradients_and_parameters(cuda):
    def transposed(x):
        return x.T.contiguous().T

    for case in [
        {"as_flags": lambda seen: seen.float().repeat(2, 1).T[:, :1] / 2},
        {"as_flags": lambda seen: seen.repeat(2, 1).T.contiguous()[:, 0]},
        {"as_grad": lambda grad: grad.to_sparse(1)},
        {"as_grad": transposed},
        {"place": lambda x: transposed(x).to(cuda.device)},
        {"place": lambda x: x.to(cuda.device, torch.float64)},
    ]:
        assert_close(*optimize((50, 3), **{"place": lambda x: x.to(cuda.device)} | case))


def test_cuda_steps_in_one_kernel_that_nothing_waits_for():
    with separate_memory() as memory, emulating(True, DEVICE) as emulator, use_backend("cuda"):
        param = torch.ones(4, 3, device=DEVICE, requires_grad=True)
        param.grad, seen = torch.ones_like(param), torch.arange(4, device=DEVICE) % 2
        SelectiveAdam([{"params": [param], "lr": 0.5}], 0, (0.9, 0.99)).step(seen)
        assert not memory.waits
        assert [*emulator.sources] == ["SelectiveAdam"]
        assert_close(param.detach().cpu()[:, 0], torch.tensor([1, 0.5, 1, 0.5]))


def test_autograd_notices_a_step_on_cuda(cuda):
    param = torch.ones(4, device=cuda.device, requires_grad=True)
    param.grad, loss = torch.ones_like(param), param.square().sum()
    SelectiveAdam([param], 1e-8, (0.9, 0.999)).step(torch.ones(4))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_same_bits_at_any_thread_count():
    assert_same_bits_at_any_thread_count(lambda: optimize((50_001, 3))[0])


def test_no_flags_mean_every_row():
    param, mean, square = torch.zeros(3, 4, 2)
    adam(param, torch.full((4, 2), 3.0), mean, square, None, 0.5, 0.9, 0.99, 0.0)
    assert_close(param, torch.full((4, 2), -0.5))


def test_it_survives_an_edit_and_a_checkpoint():
    params = {"means": torch.nn.Parameter(torch.zeros(4, 3))}
    optimizer = SelectiveAdam(params.values(), 1e-8, (0.9, 0.999))
    params["means"].grad = torch.ones(4, 3)
    optimizer.step(torch.tensor([True, True, False, False]))
    remove(params, {"means": optimizer}, {}, torch.arange(4) == 0)
    optimizer.load_state_dict(optimizer.state_dict())
    params["means"].grad = torch.ones(3, 3)
    optimizer.step(torch.tensor([True, True, False]))
    assert_close(optimizer.state[params["means"]]["exp_avg"][:, 0], torch.tensor([0.19, 0.1, 0]))


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [(5, {}, r"visibility has shape \[4\]"), (4, {"weight_decay": 0.1}, "no weight_decay")],
)
def test_a_refused_step_changes_nothing(rows, options, cause):
    first, second = (torch.nn.Parameter(torch.zeros(count)) for count in (4, rows))
    first.grad, second.grad = torch.ones(4), torch.ones(rows)
    groups = [{"params": [first]}, {"params": [second], **options}]
    with pytest.raises(ValueError, match=cause):
        SelectiveAdam(groups, 1e-8, (0.9, 0.999)).step(torch.ones(4))
    assert not first.any()
