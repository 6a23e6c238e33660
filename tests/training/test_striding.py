import pytest
import torch

import splatwise
from splatwise.backends import backend_for
from splatwise.backends.state import ROW, Update
from splatwise.training.model import GaussianModel
from splatwise.training.plan import Plan
from splatwise.training.step import StepInputs, train_step
from splatwise.training.striding import strided
from tests.training.courses import tiny_capture

WIDTH, HEIGHT = 37, 29
CAMERA = splatwise.Camera.look_at([0, 0, -3], [0, 0, 0], width=WIDTH, height=HEIGHT)


def pixel_numbers(channels):
    y, x = torch.meshgrid(torch.arange(HEIGHT), torch.arange(WIDTH), indexing="ij")
    return torch.stack([x, y, *[x + y] * (channels - 2)], -1).byte()


@pytest.mark.parametrize(("stride", "channels"), [(1, 3), (2, 3), (3, 4), (4, 3)])
def test_its_turns_take_each_pixel_once(stride, channels):
    taken = torch.zeros(HEIGHT, WIDTH)
    for turn in range(5, 5 + stride**2):
        _, picked = strided(CAMERA, pixel_numbers(channels), stride, turn)
        assert picked.shape[2] == channels
        taken[picked[..., 1].long(), picked[..., 0].long()] += 1
    assert (taken == 1).all()


class Keeping(splatwise.Loss):
    def forward(self, render, sample):
        self.color = render.color.detach().cpu()
        return render.color.mean()


@pytest.mark.parametrize("antialiased", [False, True])
def test_a_step_draws_those_pixels_as_at_full_size(kernels, antialiased):
    random = torch.Generator().manual_seed(0)
    points, colors = torch.rand(2, 300, 3, generator=random)
    splats = splatwise.splats_from_points(2 * points - 1, colors, opacity=0.8)
    splats.log_scales.sub_(1.5)  # to about a pixel, where the blur counts
    splats = splats.to(kernels.device)

    def drawn(stride):
        camera, pixels = strided(CAMERA, pixel_numbers(3), stride, turn=4)
        sample = splatwise.Sample(camera, pixels, splats.means.device, stride=stride)
        loss, update = Keeping(), Update(1, torch.zeros(ROW), 0.0)
        inputs = StepInputs([sample], [loss], update, 0, 1.0, antialiased=antialiased)
        train_step(backend_for(splats.means), GaussianModel(splats), inputs)
        return loss.color, pixels.long()

    (whole, _), (part, places) = drawn(1), drawn(3)
    assert whole.std() > 0.05
    assert (part - whole[places[..., 1], places[..., 0]]).norm() < 1e-3 * part.norm()


def strides(schedule, side=1600, spacing=2.0):
    schedule.plan = Plan(100, 1000, 1.0, 10, side, spacing=spacing)
    return [schedule.stride(step) for step in range(100)]


def test_the_stride_follows_the_gaussians_spacing_and_leaves_small_photos_whole():
    usual = strides(splatwise.Schedule())
    assert usual == sorted(usual, reverse=True)
    assert (usual[0], usual[-1]) == (4, 2)
    assert strides(splatwise.Schedule(), spacing=1.0)[-1] == 1
    assert set(strides(splatwise.Schedule(), side=200)) == {1}


def test_a_schedule_with_its_own_resolution_gets_every_pixel():
    class Halved(splatwise.Schedule):
        def resolution(self, step):
            return 0.5

    assert set(strides(Halved())) == {1}


@pytest.mark.parametrize(("model", "stride"), [("3dgs", 3), ("2dgs", 1)])
def test_a_run_takes_its_schedules_stride_unless_it_is_of_discs(tmp_path, model, stride):
    class Coarse(splatwise.Schedule):
        def stride(self, step):
            return 3

    config, loss = splatwise.TrainConfig(steps=1, model=model), Keeping()
    capture = tiny_capture(tmp_path, views=3, size=(36, 24))
    splatwise.Trainer(capture, config, losses=[loss], schedule=Coarse()).train()
    assert loss.color.shape == (24 // stride, 36 // stride, 3)
