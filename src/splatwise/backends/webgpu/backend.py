"""The stages on WebGPU. They take and give tensors on the CPU."""

from functools import partial
from typing import NoReturn

import torch
from torch import Tensor

from splatwise.backends.interface import (
    Harmonics,
    Projection,
    RasterInputs,
    RasterSettings,
    Scene,
    Shading,
    Stage,
    TileGrid,
)
from splatwise.backends.photos import PHOTO_SHARE, DevicePhotos
from splatwise.backends.reference import pairs
from splatwise.backends.rows import Rows
from splatwise.backends.state import State
from splatwise.backends.webgpu import compositing, l1_ssim, projection, shading, training
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.step_queue import WebGpuQueue
from splatwise.backends.webgpu.tensors import upload
from splatwise.core.geometry import eyes_of
from splatwise.core.memory import total_memory

_USUAL_CARD = 8 << 30  # bytes


class WebGpuBackend:
    """3D Gaussians through pinholes. `backend_for` gives other calls to the CPU."""

    coefficient_types: tuple[torch.dtype, ...] = ()

    def __init__(self, device: Device) -> None:
        self.name = f"webgpu:{device.adapter.index}"
        self.device, self._forecast = device, compositing.Forecast()
        self.photos = DevicePhotos(partial(upload, device), int(PHOTO_SHARE * self.memory()))

    def cull(self, scene: Scene, settings: Projection) -> Rows:
        return projection.cull(self.device, scene, settings)

    def project(self, scene: Scene, settings: Projection, rows: Rows) -> Stage:
        return projection.project(self.device, scene, settings, rows)

    def locate_eyes(self, viewmats: Tensor) -> Tensor:
        return eyes_of(viewmats)  # on the host, as they are parameters of a launch

    def shade(self, inputs: Harmonics, settings: Shading, rows: Rows) -> Stage:
        return shading.shade(self.device, inputs, settings, rows)

    def composite(self, inputs: RasterInputs, raster: RasterSettings, rows: Rows) -> Stage:
        return compositing.composite(self.device, self._forecast, inputs, raster, rows)

    def list_pairs(self, boxes: Tensor, keys: Tensor, grid: TileGrid) -> tuple[Tensor, Tensor]:
        return pairs.list_pairs(boxes, keys, grid)  # these keys have 64 bits, which WGSL lacks

    def l1_ssim_loss(
        self, image: Tensor, target: Tensor, l1_weight: float, ssim_weight: float
    ) -> Stage:
        return l1_ssim.l1_ssim_loss(self.device, image, target, l1_weight, ssim_weight)

    def most_gaussians(self, pixels: int, channels: int) -> int:
        return training.most_gaussians(self.device, pixels, channels)

    def memory(self) -> int:
        """WebGPU does not say. A GPU that is no card may have about half of the host's."""
        is_card = self.device.adapter.handle.info["adapter_type"] == "DiscreteGPU"
        return _USUAL_CARD if is_card else total_memory() // 2

    def hold(self, state: State) -> WebGpuQueue:
        return WebGpuQueue(training.DeviceStepper(self.device, state, self.photos))

    def _lacking(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("the call did not tell `backend_for` what it needs")

    localize = cast_rays = trace = _lacking
