"""Launches `kernels/wgsl/l1_ssim.wgsl`."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from splatwise.backends.interface import Gradients, Stage
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Commands, Device
from splatwise.backends.webgpu.shaders import LANES, kernel
from splatwise.backends.webgpu.tensors import download, spans, upload
from splatwise.core.rules import SSIM_RADIUS, SSIM_SIGMA

SLOPE_WORDS = 3  # for each pixel of a plane

_PATCH_WIDTH, _PATCH_HEIGHT = LANES - 2 * SSIM_RADIUS, 8
_REACH = 2 * SSIM_RADIUS  # of a pixel's gradient
_TAPS = [math.exp(-0.5 * (k / SSIM_SIGMA) ** 2) for k in range(-SSIM_RADIUS, SSIM_RADIUS + 1)]
_FORWARD, _BACKWARD, _ADD_PATCHES = (
    kernel(
        *("l1_ssim.wgsl", entry),
        LANES=LANES,
        PATCH_WIDTH=_PATCH_WIDTH,
        PATCH_HEIGHT=_PATCH_HEIGHT,
        MIDDLE_TAP=1 / sum(_TAPS),
        BACKWARD=backward,
    )
    for entry, backward in [("blur", False), ("blur", True), ("add_patches", False)]
)


def l1_ssim_loss(
    device: Device, image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float
) -> Stage:
    weights = {"l1_weight": l1_weight / image.numel(), "ssim_weight": ssim_weight / image.numel()}
    value, d_image = _score(device, image, target, weights)

    def pullback(d_value: Tensor | None) -> Gradients:
        # It is symmetric.
        d_target = _score(device, target, image, weights)[1] if target.requires_grad else None
        return [None if d is None or d_value is None else d * d_value for d in (d_image, d_target)]

    return [image.new_tensor(value)], pullback


def l1_ssim_planes(
    device: Commands,
    planes: int,
    size: tuple[int, int],
    d_image: Buffer | None,
    totals: Buffer,
    places: Sequence[int] = (0,),
    **given: Any,
) -> None:
    """Leave the image's gradient, if asked, and sums for each plane at `places` in `totals`.

    At the first place go the scores and at a second, if any, the gradients of the gains.
    """
    width, height = size
    patches = -(-width // _PATCH_WIDTH) * -(-height // _PATCH_HEIGHT)
    partials, slopes = (device.empty(planes * x) for x in (patches, SLOPE_WORDS * width * height))
    sums: dict[str, Any] = {"patches": patches, "partials": partials}
    given = {"scored": (0, height), "size": size, "slopes": slopes} | sums | given
    device.run(_FORWARD, planes * patches, **given)
    device.run(_ADD_PATCHES, planes, **sums, totals=totals, first_total=places[0])
    if d_image is not None:
        device.run(_BACKWARD, planes * patches, **given, d_image=d_image)
    for place in places[1:]:
        device.run(_ADD_PATCHES, planes, **sums, totals=totals, first_total=place)


def add_to(device: Commands, totals: Buffer, place: int, partials: Buffer) -> None:
    """Their sum, in a fixed order."""
    given = {"patches": len(partials), "partials": partials, "adds": True}
    device.run(_ADD_PATCHES, 1, **given, totals=totals, first_total=place)


def _score(
    device: Device, image: Tensor, target: Tensor, weights: dict[str, Any]
) -> tuple[float, Tensor | None]:
    """The score, and its gradient by `image` if that wants one."""
    count, height, width, channels = image.shape
    x, y = (t.detach().movedim(3, 1).reshape(-1, height, width) for t in (image, target))
    d_x = x.new_empty(x.shape) if image.requires_grad else None
    # A plane that does not fit goes in bands, each with all the rows that its own depend on.
    room = device.limits.words // (SLOPE_WORDS * width)
    total = 0.0
    for band in spans(height, height if room >= height else room - 2 * _REACH):
        top, bottom = max(band.start - _REACH, 0), min(band.stop + _REACH, height)
        own = band.start - top, band.stop - top
        for planes in spans(len(x), room // (bottom - top)):
            part = x[planes, top:bottom]
            scores = device.empty(len(part))
            d_part = None if d_x is None else device.empty(part.numel())
            truth = y[planes, top:bottom]
            sides: dict[str, Any] = {"image": upload(device, part), "truth": upload(device, truth)}
            size = width, bottom - top
            l1_ssim_planes(device, len(part), size, d_part, scores, scored=own, **sides, **weights)
            total += sum(device.download(scores).tolist())
            if d_x is not None and d_part is not None:
                d_x[planes, band] = download(device, d_part, *part.shape)[:, slice(*own)]
    if d_x is None:
        return total, None
    return total, d_x.view(count, channels, height, width).movedim(1, 3).contiguous()
