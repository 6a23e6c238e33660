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
_FAINT = 0.03  # the variance of a texture that is too faint to count in full
_LEAST_LIKENESS = 0.3
_PEAK_REACH, _LEAST_RISE = 4, 0.1  # steps, and likeness
_PULL = 0.2  # the likeness that the farthest step must gain


class Witness(NamedTuple):
    camera: Camera
    texture: Tensor  # [H, W], from `texture_of`
    shows: Tensor  # [h, w] bool: the cells that nothing hides from it


def texture_of(photo: Tensor, shown: Tensor) -> Tensor:
    """[H, W]: a photo's detail at even contrast, which no exposure changes.

    There is none near what is not `shown`: an outline lies elsewhere in each photo.
    """
    grey = _mean(photo.float().mean(2), 3)
    detail = grey - _mean(grey, _CONTRAST_WINDOW)
    detail *= _mean((~shown).float(), _CONTRAST_WINDOW + 2) == 0
    return detail / (_mean(detail.square(), _CONTRAST_WINDOW) + _NOISE**2).sqrt()


def best_steps(points: Tensor, step: Tensor, witnesses: Iterable[Witness]) -> Tensor:
    """[h, w]: by how many times `step` [3] to move `points` [h, w, 3], or NaN if unsure."""
    steps = torch.arange(-_STEPS, _STEPS + 1.0)[:, None, None]
    sums, squares = torch.zeros(2, len(steps), *points.shape[:2])
    counts = torch.zeros(points.shape[:2])
    for camera, texture, unhidden in witnesses:
        rows, columns = (unhidden.any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
        if not rows:
            continue
        part = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        half = torch.tensor([camera.width, camera.height]) / 2
        here, above = (
            camera.project(x)[0].nan_to_num_() / half - 1
            for x in (points[part], points[part] + step)
        )
        places = torch.addcmul(here, steps[..., None], above - here)
        # A photo counts at all steps or at none. Else its edge would favour the lower ones.
        inside = places[[0, -1]].abs() < 1 - _CONTRAST_WINDOW / 2 / half
        shows = unhidden[part] & inside.all(3).all(0)
        images = texture.expand(len(steps), 1, -1, -1)
        samples = grid_sample(images, places, align_corners=False)[:, 0].mul_(shows)
        sums[:, *part].add_(samples)
        squares[:, *part].addcmul_(samples, samples)
        counts[part].add_(shows)

    # The mean correlation over all pairs of photos.
    products = _mean(sums.square_().sub_(squares), _WINDOW)
    energies = squares.add_(_FAINT * counts).mul_(counts - 1)
    likeness = products / _mean(energies, _WINDOW).clamp_(min=1e-6)
    scores = likeness - _PULL * steps.abs() / _STEPS
    best = scores.argmax(0, keepdim=True).clamp_(1, len(steps) - 2)
    far_below, below, peak, over, far_over = (
        likeness.gather(0, (best + side).clamp_(0, len(steps) - 1))[0]
        for side in (-_PEAK_REACH, -1, 0, 1, _PEAK_REACH)
    )
    # Smooth shading looks alike at many heights, and only texture has a sharp peak.
    sure = (peak > _LEAST_LIKENESS) & (peak - far_below.maximum(far_over) > _LEAST_RISE)
    bend = (2 * peak - below - over).clamp_(min=_PULL / _STEPS)
    between = ((over - below) / (2 * bend)).clamp_(-1, 1)
    return (best[0] - _STEPS + between).where(sure, torch.nan)


def median(values: Tensor, side: int, stride: int) -> Tensor:
    """Of side x side values, `stride` apart, round each of [h, w]. It fills only small gaps."""
    reach = side // 2 * stride
    padded = pad(values, (reach,) * 4, value=torch.nan)
    windows = padded.unfold(0, 2 * reach + 1, 1).unfold(1, 2 * reach + 1, 1)
    windows = windows[..., ::stride, ::stride].flatten(2)
    known = values.isfinite() | (3 * windows.isnan().sum(2) < side**2)
    return windows.nanmedian(2).values.where(known, torch.nan)


def _mean(images: Tensor, side: int) -> Tensor:
    """Over a square round each pixel of [..., H, W]."""
    planes = images.view(-1, 1, *images.shape[-2:])
    for size in ((side, 1), (1, side)):
        planes = avg_pool2d(planes, size, 1, (size[0] // 2, size[1] // 2), count_include_pad=False)
    return planes.view_as(images)
