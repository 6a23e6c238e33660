"""The stages of the fused step on a state that stays on the device. Launches `train.wgsl`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from splatwise.backends.interface import RenderView
from splatwise.backends.state import State, Update
from splatwise.backends.stepping import LossTarget, l1_ssim_of_tensors
from splatwise.backends.webgpu import l1_ssim
from splatwise.backends.webgpu.binning import SPLAT_WORDS, TILE, SplatChunk, Window
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.frame import SHAPE_WORDS, Frame
from splatwise.backends.webgpu.projection import camera_arguments
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.sorting import sort
from splatwise.backends.webgpu.state import DeviceState, update_arguments
from splatwise.backends.webgpu.tensors import download, spans, upload

MAX_PHOTO_BYTES = 2 << 30  # WebGPU does not say how much memory there is

_GRADIENT_WORDS = SHAPE_WORDS + 3
# All that a step brings back but its number of pairs: the count not finite, and then for each
# channel the score and the gradient of the gain.
_SCORES, _D_GAINS, REPORT_WORDS = 1, 4, 7


def fits(device: Device, gaussians: int, pixels: int) -> bool:
    """The state comes in pages, but a step draws one deck on one window."""
    return max(gaussians * _GRADIENT_WORDS, pixels * 3) <= device.limits.words


class ImageCache:
    """Photos on the device. Each stays for as long as its tensor lives, if there is room."""

    def __init__(self, device: Device) -> None:
        self._device, self._kept = device, WeakIdKeyDictionary()

    def __getitem__(self, photo: Tensor) -> Buffer:
        buffer: Buffer | None = self._kept.get(photo)
        if buffer is None:
            buffer = upload(self._device, photo)
            if 4 * (len(buffer) + sum(map(len, self._kept.values()))) <= MAX_PHOTO_BYTES:
                self._kept[photo] = buffer
        return buffer


class _Render(NamedTuple):
    view: RenderView
    frame: Frame
    image: Buffer
    background: list[float]


class _LossGrad(NamedTuple):
    d_image: Buffer
    report: Buffer
    gains: Tensor | None = None
    score: float = 0.0  # on top of those in the report


class DeviceStepper(DeviceState):
    def __init__(self, device: Device, state: State, images: ImageCache) -> None:
        super().__init__(device, state)
        self._images = images

    def draw(self, view: RenderView, background: Tensor | None) -> _Render:
        device, intrinsics = self._device, view.projection.intrinsics
        splats, colors, keys = (device.empty(self.size * words) for words in (SPLAT_WORDS, 3, 1))
        self._run(
            "preprocess",
            view,
            ("values", "sh", "statistics"),
            splats=splats,
            colors=colors,
            keys=keys,
        )
        chunk = SplatChunk(splats, colors, sort(device, keys)[1])
        behind = [0.0] * 3 if background is None else background.tolist()
        frame = Frame(device, [chunk], Window(0, 0, intrinsics.width, intrinsics.height), behind)
        return _Render(view, frame, frame.draw(), behind)

    def l1_ssim_loss(
        self, render: _Render, target: LossTarget, l1_weight: float, ssim_weight: float
    ) -> _LossGrad:
        device, window = self._device, render.frame.window
        report = device.zeros(REPORT_WORDS)
        if target.raw is None:  # it may be developed by any function of torch's
            image = download(device, render.image, 1, window.height, window.width, 3)
            score, d_render = l1_ssim_of_tensors(
                lambda x, y: l1_ssim.l1_ssim_loss(device, x, y, l1_weight, ssim_weight),
                image,
                target,
            )
            return _LossGrad(upload(device, d_render), report, score=float(score))

        d_image, gains = device.empty(len(render.image)), target.raw.gains
        given: dict[str, Any] = {
            "image": render.image,
            "photo": self._images[target.photo],
            "photo_channels": target.photo.shape[2],
            "masked": target.raw.masked,
            "gains": [1.0] * 4 if gains is None else [*gains.tolist(), 1.0],
            "background": [*render.background, 0.0],
            "l1_weight": l1_weight / len(d_image),
            "ssim_weight": ssim_weight / len(d_image),
        }
        places = [_SCORES] if gains is None else [_SCORES, _D_GAINS]
        for planes in spans(3, device.limits.words // (l1_ssim.SLOPE_WORDS * window.pixels)):
            count, size = planes.stop - planes.start, (window.width, window.height)
            sums = d_image, report, [place + planes.start for place in places]
            l1_ssim.l1_ssim_planes(device, count, size, *sums, first_plane=planes.start, **given)
        return _LossGrad(d_image, report, gains)

    def backward_and_step(
        self, render: _Render, loss_grad: _LossGrad, update: Update
    ) -> tuple[float, int]:
        device, view = self._device, render.view
        gradients = device.zeros(self.size * _GRADIENT_WORDS)
        render.frame.backward(loss_grad.d_image, None, view.absgrad, [gradients])
        given = update_arguments(update) | {"gradients": gradients, "not_finite": loss_grad.report}
        self._run("backward_and_step", view, State._fields, **given)

        not_finite, scores, d_gains = np.split(
            device.download(loss_grad.report), [_SCORES, _D_GAINS]
        )
        if loss_grad.gains is not None:
            loss_grad.gains.backward(torch.from_numpy(d_gains))
        return loss_grad.score + sum(scores.tolist()), int(not_finite.view(np.uint32)[0])

    def _run(self, entry: str, view: RenderView, fields: tuple[str, ...], **given: Any) -> None:
        used = (view.degree + 1) ** 2 - 1
        if used > self.sh_width:
            raise ValueError("the model lacks that SH degree")
        job = kernel("train.wgsl", entry, LANES=LANES, TILE=TILE, USED=used, VECTORS=-(-used // 4))
        given |= camera_arguments(view.viewmat, view.projection.intrinsics.Ks[0], view.projection)
        given |= {"eye": [*view.eye.tolist(), 0.0]}
        for page in self.pages:
            own = self.arguments(page, *fields) | {"first": page.span.start}
            self._device.run(job, groups_for(page.size), **own, **given)
