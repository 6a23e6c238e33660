"""Loading and launching through the driver, in torch's context and on torch's current stream."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from cuda.bindings import driver

from splatwise.backends.cuda.compiler import architecture_for, checked, compiled
from splatwise.backends.cuda.launch import THREADS, Entry, Launcher


class Driver(Launcher):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._architecture = architecture_for(*torch.cuda.get_device_capability(device))
        checked(driver.cuInit(0))
        (handle,) = checked(driver.cuDeviceGet(device.index))
        # The primary context is the one that torch's memory and streams belong to.
        (self._context,) = checked(driver.cuDevicePrimaryCtxRetain(handle))

    def load(self, source: str, name: str) -> Entry:
        code = compiled(source, self._architecture)
        with self._current(name):
            (module,) = checked(driver.cuModuleLoadData(code))
            (function,) = checked(driver.cuModuleGetFunction(module, b"entry"))

        def launch(blocks: int, arguments: int) -> None:
            # torch's stream 0 is the legacy one, but the bindings can be set to read 0 otherwise.
            handle = torch.cuda.current_stream(self.device).cuda_stream
            stream = driver.CUstream(handle or int(driver.CU_STREAM_LEGACY))
            pointer = ctypes.c_void_p(arguments)  # the launch copies what it points to
            shape, parameters = (blocks, 1, 1, THREADS, 1, 1), ctypes.addressof(pointer)
            with self._current(name):
                checked(driver.cuLaunchKernel(function, *shape, 0, stream, parameters, 0))

        return launch

    @contextmanager
    def _current(self, name: str) -> Iterator[None]:
        """Autograd's threads may have no context, and the caller's may be another device's."""
        checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        except RuntimeError as error:
            error.add_note(f"in the kernel {name}, or in work that was queued before it")
            raise
        finally:
            checked(driver.cuCtxPopCurrent())
