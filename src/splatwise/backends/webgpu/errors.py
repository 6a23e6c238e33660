"""wgpu's errors, as one line that names the adapter."""

import threading

from splatwise.backends.webgpu.adapters import Adapter

_GET_DXC = (
    "Direct3D's old compiler, FXC, rejects a shader. Get DXC 1.8.2502 or later from "
    "https://github.com/microsoft/DirectXShaderCompiler/releases, and put the folder of its "
    "dxc.exe and dxcompiler.dll on the PATH"
)


class DeviceError(RuntimeError, OSError):
    """The device was lost, ran out of memory, or cannot do what was asked of it.

    Like a full disk, that is the machine's fault, so commands report it without a traceback.
    """


class DeviceMemoryError(DeviceError):
    """It ran out of memory, and is still usable."""


class Guard:
    """Held around every call to one device. It lets in a thread at a time, and explains errors."""

    def __init__(self, adapter: Adapter) -> None:
        import wgpu

        self._adapter, self._wgpu, self._lock = adapter, wgpu, threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._lock.release()
        if error is None or isinstance(error, DeviceError):
            return
        if isinstance(error, (self._wgpu.GPUError, RuntimeError)):
            raise self._explained(error) from error

    def _explained(self, error: BaseException) -> DeviceError:
        name, text = f"the WebGPU device {self._adapter.name}", str(error).strip()
        if isinstance(error, self._wgpu.GPUOutOfMemoryError) or "enough memory" in text.lower():
            return DeviceMemoryError(f"{name} is out of memory")
        if "lost" in text.lower():
            return DeviceError(f"{name} was lost: its driver was reset, or it was removed")
        if complaint := text.partition("FXC D3DCompile error")[2]:
            return DeviceError(f"on {name}, {_GET_DXC}. FXC says {' '.join(complaint.split())}")
        return DeviceError(f"{name} failed: {text}")
