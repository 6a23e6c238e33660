"""The WebGPU back end: runs `kernels/wgsl` through wgpu, which is imported only on first use."""

import functools

from splatwise.backends.webgpu.adapters import Adapter, adapters, find_adapter, obstacle
from splatwise.backends.webgpu.backend import WebGpuBackend
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device, Limits, open_device
from splatwise.backends.webgpu.errors import DeviceError, DeviceMemoryError
from splatwise.backends.webgpu.shaders import Kernel, kernel

__all__ = [
    "Adapter",
    "Buffer",
    "Device",
    "DeviceError",
    "DeviceMemoryError",
    "Kernel",
    "Limits",
    "adapters",
    "find_adapter",
    "kernel",
    "load",
    "obstacle",
    "open_device",
]


def load(adapter: str = "") -> WebGpuBackend:
    return _backend(open_device(adapter))


_backend = functools.cache(WebGpuBackend)
