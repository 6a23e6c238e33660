"""The training step on a state that stays on the device, with the host between its halves."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.interface import Gradients
from splatwise.backends.photos import DevicePhotos
from splatwise.backends.state import State, Update
from splatwise.backends.step import LossTarget, RenderView, ScreenSplats, ViewResult
from splatwise.backends.webgpu import passes
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.frame import SHAPE_WORDS, most_pixels
from splatwise.backends.webgpu.state import DeviceState
from splatwise.backends.webgpu.tensors import column_sums, columns, download, upload

_PLACED = (2, 2, 1, 1)  # the widths of radii, centre, depth and opacity


def most_gaussians(device: Device, pixels: int, channels: int) -> int:
    """The state comes in pages, but a step draws one chunk of splats on one window."""
    room = most_pixels(device, channels, surface=channels > 3)  # which needs a channel of depth
    return device.limits.words // (SHAPE_WORDS + channels) if pixels <= room else 0


class DeviceStepper(DeviceState):
    def __init__(self, device: Device, state: State, photos: DevicePhotos[Buffer]) -> None:
        super().__init__(device, state)
        self.photos = photos

    def has_kernel_for(self, view: RenderView, target: LossTarget) -> bool:
        return True

    def draw(self, view: RenderView) -> "_Drawing":
        return _Drawing(self, view)


class _Drawing:
    def __init__(self, state: DeviceStepper, view: RenderView) -> None:
        device = state.device
        self._device, self._state, self._view = device, state, view
        self._placed = device.zeros(state.size * sum(_PLACED)) if view.wants_screen else None
        features = None if view.features is None else upload(device, view.features)
        self._passes = passes.Passes(device, state, view, placed=self._placed, features=features)

    def planes(self) -> Sequence[Tensor]:
        frame = self._passes.frame
        surface = [frame.distortion, frame.median] if self._view.surface else []
        image, transmittances, *others = (
            torch.from_numpy(x).view(1, frame.window.height, frame.window.width, -1)
            for x in self._device.fetch(self._passes.image, frame.final_transmittances, *surface)()
        )
        return image, 1 - transmittances.abs_(), *others

    def backward(self, upstream: Gradients | LossTarget, update: Update) -> ViewResult:
        device, view, kernels = self._device, self._view, self._passes
        report = device.zeros(passes.REPORT_WORDS)
        if isinstance(upstream, LossTarget):
            photo = self._state.photos[upstream.photo]
            gradients = kernels.composite_backward(kernels.l1_ssim_loss(upstream, photo, report))
        else:
            d_surface = (x if x is None else upload(device, x) for x in upstream[2:])
            gradients = kernels.composite_backward(*self._uploaded(*upstream[:2]), *d_surface)
        shares = kernels.camera_shares(gradients) if view.wants_camera else []
        kernels.step(gradients, update, report)

        words, *sums = device.fetch(report, *shares)()
        if isinstance(upstream, LossTarget) and upstream.gains is not None:
            upstream.gains.backward(torch.from_numpy(words[passes.D_GAINS : passes.PAIRS]))
        result = ViewResult(
            int(words.view(np.uint32)[passes.NOT_FINITE]),
            sum(words[passes.SCORES : passes.D_GAINS].tolist()),
            _camera_gradient(torch.from_numpy(np.concatenate(sums))) if sums else None,
        )
        if view.features is None and self._placed is None:
            return result
        table = download(device, gradients, self._state.size, -1)
        d_features = table[:, SHAPE_WORDS:][:, view.channels.feature_columns]
        return result._replace(
            d_features=None if view.features is None else d_features, screen=self._screen(table)
        )

    def _uploaded(self, d_image: Tensor | None, d_alpha: Tensor | None) -> tuple[Buffer, Buffer]:
        """The gradients of the image and of the transmittances."""
        window, behind = self._passes.frame.window, self._passes.behind
        if d_image is None:
            d_image = torch.zeros(1, window.height, window.width, len(behind))
        d_transmittances = (d_image[..., :3] * d_image.new_tensor(behind[:3])).sum(-1, True)
        if d_alpha is not None:
            d_transmittances -= d_alpha
        return upload(self._device, d_image), upload(self._device, d_transmittances)

    def _screen(self, gradients: Tensor) -> ScreenSplats | None:
        if self._placed is None:
            return None
        placed = download(self._device, self._placed, -1, sum(_PLACED))
        radii, means2d, depths, opacities = columns(placed, *_PLACED)
        grad2d, _, absgrad2d = columns(gradients[:, :SHAPE_WORDS], 2, 4, 2)
        return ScreenSplats(radii.int(), means2d, depths[:, 0], opacities[:, 0], grad2d, absgrad2d)


def _camera_gradient(shares: Tensor) -> Tensor:
    d = column_sums(shares.view(-1, passes.CAMERA_VECTORS, 4))
    return torch.cat([d[:3, :3].flatten(), d[:3, 3], d[3], d[4, :3]])
