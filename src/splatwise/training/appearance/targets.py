"""From a photo, with its alpha or its mask, to what a render is compared with."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from splatwise.captures import Camera
from splatwise.training.config import TrainConfig
from splatwise.training.step.inputs import Target


def background_of(config: TrainConfig, draw: int | None = None) -> Tensor | None:
    """The colour [3] behind a run's `draw`-th photo, or behind a held-out one. None is black."""
    if config.background != "random":
        return torch.tensor(config.background).float() if any(config.background) else None
    if draw is None:
        return None
    (stream,) = np.random.SeedSequence([config.seed, draw]).spawn(1)
    return torch.from_numpy(np.random.default_rng(stream).random(3, np.float32))


def target_of(
    camera: Camera,
    photo: Tensor,  # uint8 [H, W, 3], or [H, W, 4]
    config: TrainConfig,
    background: Tensor | None,
    expose: Callable[[Tensor], Tensor] | None = None,
) -> Target:
    """A fourth channel is a weight if masked pixels are ignored, and else premultiplied alpha."""
    colors = photo[..., :3].contiguous() / 255
    if background is not None:
        background = background.to(photo.device, non_blocking=True)
    if photo.shape[-1] == 3:
        return Target(camera, colors, background, expose)

    cover = photo[..., 3:] / 255
    if ignores_masked(config):
        # Both sides go black, so that not even SSIM's window sees what the mask hides.
        weights = cover.expand_as(colors).contiguous()
        return Target(
            camera, colors * weights, background, lambda x: (expose(x) if expose else x) * weights
        )
    if background is None:
        return Target(camera, colors, None, expose)
    behind = (1 - cover) * background  # no part of the photo, so its exposure does not apply
    appearance = (lambda x: expose(x - behind) + behind) if expose else None
    return Target(camera, colors + behind, background, appearance)


def ignores_masked(config: TrainConfig) -> bool:
    return config.masks is not None and config.mask_mode == "ignore"
