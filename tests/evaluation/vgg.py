"""VGG16's convolutions with random weights, so that no test downloads any."""

from functools import cache

import torch
from torch import nn

from tests.support import require


@cache
def random_vgg():
    layers, before = [], 3
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for channels, repeats in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
            for _ in range(repeats):
                layers += [nn.Conv2d(before, channels, 3, padding=1), nn.ReLU()]
                layers[-2].weight.data *= 6**0.5  # or the biases would soon drown the image
                before = channels
            layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers).requires_grad_(False)


def save_vgg(folder):
    require("torchmetrics")
    tensors = random_vgg().state_dict(prefix="features.")
    require("safetensors.torch").save_file(tensors, folder / "model.safetensors")
    return folder
