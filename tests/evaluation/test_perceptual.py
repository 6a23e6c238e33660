"""LPIPS, against the paper's formula on a random network."""

from importlib import resources

import pytest
import torch

from splatwise import InputError, lpips
from splatwise.evaluation.perceptual import load_network
from tests.evaluation.vgg import random_vgg, save_vgg
from tests.scenes import Dice
from tests.support import relative_error, require

pytestmark = pytest.mark.slow  # for 60 MB of weights

IMAGE, TARGET = Dice(0).uniform(0, 1, 2, 2, 20, 33, 3)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return save_vgg(tmp_path_factory.mktemp("vgg"))


def by_the_paper(x, y):
    """Of images from -1 to 1: equation 1 of Zhang et al., on the layers before each pooling."""
    file = resources.files("torchmetrics") / "functional/image/lpips_models/vgg.pth"
    linear = iter(torch.load(file, "cpu", weights_only=True).values())
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    pair = (((torch.cat([x, y]) + 1) / 2 - mean) / deviation).permute(0, 3, 1, 2)
    total = 0
    for layer, following in zip(random_vgg(), random_vgg()[1:], strict=False):
        pair = layer(pair)
        if isinstance(following, torch.nn.MaxPool2d):
            a, b = (pair / pair.square().sum(1, keepdim=True).sqrt()).chunk(2)
            total += (next(linear) * (a - b) ** 2).sum(1).mean()
    return total


@pytest.mark.parametrize(("convention", "black"), [("standard", -1), ("inria", 0)])
def test_the_value_and_the_gradient(weights, convention, black):
    image = IMAGE.clone().requires_grad_()
    got = lpips(image, TARGET, convention=convention, weights=weights)
    want = by_the_paper(*(black + (1 - black) * x for x in (image, TARGET)))
    assert got.item() == pytest.approx(want.item(), rel=1e-4)
    assert relative_error(*(torch.autograd.grad(x, image)[0] for x in (got, want))) < 1e-3
    assert lpips(TARGET[0], TARGET[0], weights=weights) == 0


def test_weights_from_a_pth_file_and_from_the_hub(weights, tmp_path, monkeypatch):
    torch.save(random_vgg().state_dict(prefix="features."), tmp_path / "vgg16.pth")
    want = lpips(IMAGE, TARGET, weights=weights)
    assert lpips(IMAGE, TARGET, weights=tmp_path) == want
    monkeypatch.setattr(require("huggingface_hub"), "hf_hub_download", lambda _, x: weights / x)
    assert lpips(IMAGE, TARGET) == want
    load_network.cache_clear()


def test_without_the_hub(monkeypatch):
    def unreachable(*_):
        raise OSError("no route")

    monkeypatch.setattr(require("huggingface_hub"), "hf_hub_download", unreachable)
    with pytest.raises(InputError, match=r"cannot download .*no route; or name a folder"):
        lpips(IMAGE, TARGET)


@pytest.mark.parametrize(
    ("contents", "message"),
    [(None, "not a folder with VGG16"), ({}, "is not VGG16"), ({"x": print}, "more than tensors")],
)
def test_bad_weights(tmp_path, contents, message):
    require("torchmetrics")
    if contents is not None:
        torch.save(contents, tmp_path / "vgg16.pth")
    with pytest.raises(InputError, match=message):
        lpips(IMAGE, TARGET, weights=tmp_path)


def test_bad_images(weights):
    with pytest.raises(InputError, match="16 pixels a side"):
        lpips(IMAGE[:, :15], TARGET[:, :15], weights=weights)
    with pytest.raises(ValueError, match="image has shape"):
        lpips(IMAGE.movedim(-1, 1), TARGET.movedim(-1, 1), weights=weights)
