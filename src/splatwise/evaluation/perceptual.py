"""LPIPS (Zhang et al., 2018) on VGG16, which is the one that splatting papers report."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d

from splatwise.core import extras
from splatwise.core.errors import InputError
from splatwise.ops.checks import ArgumentChecker, one_of

Convention = Literal["standard", "inria"]

_HUB_MODEL = "timm/vgg16.tv_in1k"
# VGG16's convolutions in stages: their channels, and their numbers in `features`.
_STAGES = [(64, 0, 2), (128, 5, 7), (256, 10, 12, 14), (512, 17, 19, 21), (512, 24, 26, 28)]
_SHIFT, _SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)  # ImageNet's, for -1 to 1
_LEAST_SIDE = 16  # pixels, of which four poolings leave one


def lpips(
    image: Tensor,
    target: Tensor,
    *,
    convention: Convention = "standard",
    weights: str | os.PathLike[str] | None = None,
) -> Tensor:
    """The perceptual distance (LPIPS, on VGG16) of two images, differentiably. Needs its extra.

    Args:
        image: [..., H, W, 3] floats, with white at 1. The channels come last.
        target: The same shape and device.
        convention: "standard" stretches the images to the network's range of -1 to 1. "inria"
            leaves them from 0 to 1, as the 3DGS paper's code does, which gives lower figures.
        weights: A folder with torchvision's VGG16 as safetensors or a .pth file. By default they
            are downloaded from the Hugging Face hub, once.

    Returns:
        A scalar: the mean over images. It is 0 for equal ones.

    Example:
        >>> splatwise.lpips(torch.rand(48, 64, 3), torch.rand(48, 64, 3))  # doctest: +SKIP
    """
    one_of("convention", convention, get_args(Convention))
    checker = ArgumentChecker("image", image)
    image = checker.floats("image", image, (*image.shape[:-3], "H", "W", 3))
    target = checker.floats("target", target, tuple(image.shape))
    if min(image.shape[-3:-1]) < _LEAST_SIDE:
        raise InputError(f"LPIPS needs images of {_LEAST_SIDE} pixels a side or more")
    network = load_network(None if weights is None else Path(weights), image.device)
    ours, theirs = (
        _features(network, 2 * x - 1 if convention == "standard" else x) for x in (image, target)
    )
    total = image.new_zeros(())
    for stage, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        total = total + conv2d((a - b).square(), network[_linear(stage)].to(a)).mean()
    return total


@lru_cache(1)
def load_network(folder: Path | None, device: torch.device) -> dict[str, Tensor]:
    """VGG16's convolutions, and the linear layers that torchmetrics ships."""
    extras.require("lpips", "LPIPS")
    package = find_spec("torchmetrics")  # which is slow to import
    assert package
    assert package.origin
    linear = Path(package.origin).parent / "functional/image/lpips_models/vgg.pth"
    file = _downloaded() if folder is None else _file_in(folder)
    found = _read(file) | _read(linear)
    for name, shape in _shapes():
        if name not in found or found[name].shape != shape:
            raise InputError(f"{file} is not VGG16: it has no {name} of shape {list(shape)}")
    return {name: found[name].to(device, torch.float32) for name, _ in _shapes()}


def _features(network: Mapping[str, Tensor], images: Tensor) -> Iterator[Tensor]:
    """Each stage's, of unit length at each pixel."""
    x = (images - images.new_tensor(_SHIFT)) / images.new_tensor(_SCALE)
    x = x.view(-1, *x.shape[-3:]).permute(0, 3, 1, 2)
    for stage, (_, *layers) in enumerate(_STAGES):
        x = max_pool2d(x, 2) if stage else x
        for layer in layers:
            weight, bias = (
                network[f"features.{layer}.{part}"].to(x) for part in ("weight", "bias")
            )
            x = conv2d(x, weight, bias, padding=1).relu_()
        yield x / (x.norm(dim=1, keepdim=True) + 1e-10)


def _linear(stage: int) -> str:
    return f"lin{stage}.model.1.weight"


def _shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    before = 3
    for stage, (channels, *layers) in enumerate(_STAGES):
        for layer in layers:
            yield f"features.{layer}.weight", (channels, before, 3, 3)
            yield f"features.{layer}.bias", (before := channels,)
        yield _linear(stage), (1, channels, 1, 1)


def _downloaded() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(_HUB_MODEL, "model.safetensors"))
    except Exception as error:  # the hub's client passes on those of whatever it sends with
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"cannot download {_HUB_MODEL} for LPIPS: {cause}; or name a folder with its weights"
        ) from error


def _file_in(folder: Path) -> Path:
    files = [x for pattern in ("*.safetensors", "*.pth") for x in sorted(folder.glob(pattern))]
    if not files:
        raise InputError(f"{folder} is not a folder with VGG16 as a .safetensors or .pth file")
    return files[0]


def _read(path: Path) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return dict(torch.load(path, "cpu", weights_only=True))
    except Exception as error:  # each reader has errors of its own
        raise InputError(f"{path} is damaged, or holds more than tensors") from error
