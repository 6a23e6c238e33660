"""The training step on a state that stays on the device. Launches `kernels/wgsl/train.wgsl`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from splatwise.backends.interface import Gradients
from splatwise.backends.state import State, Update
from splatwise.backends.step import LossTarget, RenderView, ScreenSplats, ViewResult
from splatwise.backends.webgpu import l1_ssim
from splatwise.backends.webgpu.binning import SPLAT_WORDS, TILE, SplatChunk, Window
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.frame import SHAPE_WORDS, Frame, most_pixels
from splatwise.backends.webgpu.projection import camera_arguments
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.sorting import sort
from splatwise.backends.webgpu.state import DeviceState, StatePage, update_arguments
from splatwise.backends.webgpu.tensors import column_sums, columns, download, spans, upload

MAX_PHOTO_BYTES = 2 << 30  # WebGPU does not say how much memory there is

# All that the usual step brings back but its number of pairs: the count not finite, and then for
# each channel the score and the gradient of the gain.
_SCORES, _D_GAINS, REPORT_WORDS = 1, 4, 7
_PLACED = (2, 2, 1, 1)  # the widths of radii, centre, depth and opacity
_CAMERA_VECTORS = 5


def most_gaussians(device: Device, pixels: int, channels: int) -> int:
    """The state comes in pages, but a step draws one chunk of splats on one window."""
    room = most_pixels(device, channels, surface=channels > 3)  # which needs a channel of depth
    return device.limits.words // (SHAPE_WORDS + channels) if pixels <= room else 0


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


class DeviceStepper(DeviceState):
    def __init__(self, device: Device, state: State, images: ImageCache) -> None:
        super().__init__(device, state)
        self._images = images

    def has_kernel_for(self, view: RenderView, target: LossTarget) -> bool:
        return True

    def draw(self, view: RenderView) -> "_Drawing":
        return _Drawing(self._device, self, self._images, view)


class _Drawing:
    def __init__(
        self, device: Device, state: DeviceState, images: ImageCache, view: RenderView
    ) -> None:
        self._device, self._state, self._images, self._view = device, state, images, view
        size, channels, intrinsics = state.size, view.channels.total, view.projection.intrinsics
        splats, colors, keys = (device.empty(size * words) for words in (SPLAT_WORDS, channels, 1))
        self._placed = device.zeros(size * sum(_PLACED)) if view.wants_screen else None
        given = {"splats": splats, "colors": colors, "keys": keys, "placed": self._placed}
        given["features"] = None if view.features is None else upload(device, view.features)
        for page in state.pages:
            self._run("preprocess", page, ("values", "sh", "statistics"), **given)
        self._behind = [0.0] * channels
        if view.background is not None:
            self._behind[:3] = view.background.tolist()
        window = Window(0, 0, intrinsics.width, intrinsics.height)
        chunk = SplatChunk(splats, colors, sort(device, keys)[1])
        self._frame = Frame(device, [chunk], window, self._behind, view.surface)
        self._image = self._frame.draw()

    def planes(self) -> Sequence[Tensor]:
        frame = self._frame
        alpha = 1 - self._download(frame.final_transmittances).abs_()
        surface = [frame.distortion, frame.median] if self._view.surface else []
        return self._download(self._image), alpha, *map(self._download, surface)

    def backward(self, upstream: Gradients | LossTarget, update: Update) -> ViewResult:
        device, view, state = self._device, self._view, self._state
        report = device.zeros(REPORT_WORDS)
        width = SHAPE_WORDS + view.channels.total
        gradients = device.zeros(state.size * width)
        if isinstance(upstream, LossTarget):
            self._frame.backward(
                self._l1_ssim_loss(upstream, report), None, view.absgrad, [gradients]
            )
        else:
            d_image, d_transmittances = self._uploaded(*upstream[:2])
            d_surface = (x if x is None else upload(device, x) for x in upstream[2:])
            self._frame.backward(d_image, d_transmittances, view.absgrad, [gradients], *d_surface)

        d_camera = self._camera_gradient(gradients) if view.wants_camera else None
        given = update_arguments(update) | {"gradients": gradients, "not_finite": report}
        for page in state.pages:
            if view.batch > 1:
                self._run(
                    "accumulate", page, ("values", "sh", "statistics"), **given, **state.sums(page)
                )
            else:
                self._run("backward_and_step", page, State._fields, **given)

        not_finite, scores, d_gains = np.split(device.download(report), [_SCORES, _D_GAINS])
        if isinstance(upstream, LossTarget) and upstream.gains is not None:
            upstream.gains.backward(torch.from_numpy(d_gains))
        result = ViewResult(int(not_finite.view(np.uint32)[0]), sum(scores.tolist()), d_camera)
        if view.features is None and self._placed is None:
            return result
        table = download(device, gradients, state.size, width)
        d_features = table[:, SHAPE_WORDS:][:, view.channels.feature_columns]
        return result._replace(
            d_features=None if view.features is None else d_features, screen=self._screen(table)
        )

    def _l1_ssim_loss(self, target: LossTarget, report: Buffer) -> Buffer:
        """The image's gradient. The scores, and the gradient of any gains, go into `report`."""
        device, window, gains = self._device, self._frame.window, target.gains
        d_image = device.empty(len(self._image))
        given: dict[str, Any] = {
            "image": self._image,
            "photo": self._images[target.photo],
            "photo_channels": target.photo.shape[2],
            "masked": target.masked,
            "gains": [1.0] * 4 if gains is None else [*gains.tolist(), 1.0],
            "background": [*self._behind, 0.0],
            "l1_weight": target.l1_weight / len(d_image),
            "ssim_weight": target.ssim_weight / len(d_image),
        }
        places = [_SCORES] if gains is None else [_SCORES, _D_GAINS]
        for planes in spans(3, device.limits.words // (l1_ssim.SLOPE_WORDS * window.pixels)):
            count, size = planes.stop - planes.start, (window.width, window.height)
            sums = d_image, report, [place + planes.start for place in places]
            l1_ssim.l1_ssim_planes(device, count, size, *sums, first_plane=planes.start, **given)
        return d_image

    def _uploaded(self, d_image: Tensor | None, d_alpha: Tensor | None) -> tuple[Buffer, Buffer]:
        """The gradients of the image and of the transmittances."""
        window = self._frame.window
        if d_image is None:
            d_image = torch.zeros(1, window.height, window.width, len(self._behind))
        d_transmittances = (d_image[..., :3] * d_image.new_tensor(self._behind[:3])).sum(-1, True)
        if d_alpha is not None:
            d_transmittances -= d_alpha
        return upload(self._device, d_image), upload(self._device, d_transmittances)

    def _camera_gradient(self, gradients: Buffer) -> Tensor:
        shares = []
        for page in self._state.pages:
            own = self._device.empty(4 * _CAMERA_VECTORS * groups_for(page.size))
            self._run(
                "camera_backward", page, ("values", "sh"), gradients=gradients, camera_shares=own
            )
            shares.append(download(self._device, own, -1, _CAMERA_VECTORS, 4))
        d = column_sums(torch.cat(shares))
        return torch.cat([d[:3, :3].flatten(), d[:3, 3], d[3], d[4, :3]])

    def _screen(self, gradients: Tensor) -> ScreenSplats | None:
        if self._placed is None:
            return None
        placed = download(self._device, self._placed, -1, sum(_PLACED))
        radii, means2d, depths, opacities = columns(placed, *_PLACED)
        grad2d, _, absgrad2d = columns(gradients[:, :SHAPE_WORDS], 2, 4, 2)
        return ScreenSplats(radii.int(), means2d, depths[:, 0], opacities[:, 0], grad2d, absgrad2d)

    def _download(self, plane: Buffer) -> Tensor:
        window = self._frame.window
        return download(self._device, plane, 1, window.height, window.width, -1)

    def _run(self, entry: str, page: StatePage, fields: Sequence[str], **given: Any) -> None:
        view, used = self._view, (self._view.degree + 1) ** 2 - 1
        if used > self._state.sh_width:
            raise ValueError("the model lacks that SH degree")
        constants = {"USED": used, "VECTORS": -(-used // 4), "LANES": LANES, "TILE": TILE}
        constants |= {"CHANNELS": view.channels.total, "BATCH": view.batch}
        constants |= {"NORMALS": view.channels.normals, "DEPTH": view.channels.depth}
        job = kernel("train.wgsl", entry, **constants)
        given |= camera_arguments(view.viewmat, view.projection.intrinsics.Ks[0], view.projection)
        given |= {"eye": [*view.eye.tolist(), 0.0]}
        given |= self._state.arguments(page, *fields) | {"first": page.span.start}
        self._device.run(job, groups_for(page.size), **given)
