"""Correcting heights by the photos themselves: a sweep of the surface up and down.

A model's surface is rough by several pixels, since any height near the true one draws the photos
about as well. Their fine texture, though, lines up only at the true one.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, pad

from splatwise.core.camera import Camera

_STEPS = 12  # each way
_WINDOW = 11  # cells, over which the photos are compared
_CONTRAST_WINDOW, _NOISE = 9, 2.0  # pixels, and levels
_LEAST_LIKENESS = 0.3
_PULL = 0.2  # the likeness that the farthest step must gain


class Witness(NamedTuple):
    camera: Camera
    texture: Tensor  # [H, W], from `texture_of`
    shows: Tensor  # [h, w] bool: the cells that nothing hides from it


def texture_of(photo: Tensor) -> Tensor:
    """[H, W]: a photo's detail at even contrast, which no exposure changes."""
    grey = _mean(photo.float().mean(2), 3)
    detail = grey - _mean(grey, _CONTRAST_WINDOW)
    return detail / (_mean(detail.square(), _CONTRAST_WINDOW) + _NOISE**2).sqrt()


def best_steps(points: Tensor, step: Tensor, witnesses: Iterable[Witness]) -> Tensor:
    """[h, w]: by how many times `step` [3] to move `points` [h, w, 3]; 0 where photos cannot say."""
    steps = torch.arange(-_STEPS, _STEPS + 1.0)[:, None, None]
    sums, squares = torch.zeros(2, len(steps), *points.shape[:2])
    counts = torch.zeros(points.shape[:2])
    for camera, texture, shows in witnesses:
        half = torch.tensor([camera.width, camera.height]) / 2
        here, above = (
            camera.project(x)[0].nan_to_num_() / half - 1 for x in (points, points + step)
        )
        places = torch.addcmul(here, steps[..., None], above - here)
        images = texture.expand(len(steps), 1, -1, -1)
        samples = grid_sample(images, places, align_corners=False)[:, 0].mul_(shows)
        sums += samples
        squares.addcmul_(samples, samples)
        counts += shows

    # The mean correlation over all pairs of photos.
    products = _mean(sums.square_().sub_(squares), _WINDOW)
    likeness = products / _mean(squares.mul_(counts - 1), _WINDOW).clamp_(min=1e-6)
    scores = likeness - _PULL * steps.abs() / _STEPS
    best = scores.argmax(0, keepdim=True).clamp_(1, len(steps) - 2)
    below, peak, over = (likeness.gather(0, best + side)[0] for side in (-1, 0, 1))
    between = ((over - below) / (2 * (2 * peak - below - over)).clamp_(min=1e-6)).clamp_(-1, 1)
    return (best[0] - _STEPS + between).where(peak > _LEAST_LIKENESS, 0)


def median(values: Tensor, side: int, stride: int) -> Tensor:
    """Of side x side values, `stride` apart, round each of [h, w]. NaNs do not count."""
    reach = side // 2 * stride
    padded = pad(values, (reach,) * 4, value=torch.nan)
    windows = padded.unfold(0, 2 * reach + 1, 1).unfold(1, 2 * reach + 1, 1)
    return windows[..., ::stride, ::stride].flatten(2).nanmedian(2).values


def _mean(images: Tensor, side: int) -> Tensor:
    """Over a square round each pixel of [..., H, W]."""
    planes = images.view(-1, 1, *images.shape[-2:])
    for size in ((side, 1), (1, side)):
        planes = avg_pool2d(planes, size, 1, (size[0] // 2, size[1] // 2), count_include_pad=False)
    return planes.view_as(images)
