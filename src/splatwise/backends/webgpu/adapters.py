"""The machine's WebGPU adapters, and their names."""

import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from splatwise.core import extras
from splatwise.core.errors import InputError

# Both best first. OpenGL is left out: it lacks parts of WebGPU, and any GPU has one of these.
_APIS = ("Metal", "Vulkan", "D3D12")
_TYPES = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_DXC = "dxcompiler.dll"


@dataclass(frozen=True)
class Adapter:
    index: int  # in `adapters()`
    name: str
    api: str
    software: bool  # it runs on the CPU
    handle: Any = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.name}, {self.api}{', software' if self.software else ''}"


@functools.cache
def adapters() -> tuple[Adapter, ...]:
    """Best first, so software ones come last. Without wgpu there are none."""
    if extras.missing("webgpu", "WebGPU"):
        return ()
    import wgpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    dxc = _find_dxc()
    with suppress(RuntimeError):  # the program has started wgpu itself
        # "Primary" leaves OpenGL's slow drivers asleep.
        set_instance_extras(["Primary"], dx12_compiler="dxc" if dxc else "fxc", dxc_path=dxc)

    def rank(handle: Any) -> tuple[int, int]:
        kind = handle.info["adapter_type"]
        kind = kind if kind in _TYPES else "Unknown"
        return _TYPES.index(kind), _APIS.index(handle.info["backend_type"])

    with _without_wayland_errors():
        found = [x for x in wgpu.gpu.enumerate_adapters_sync() if x.info["backend_type"] in _APIS]
    return tuple(
        Adapter(index, x.info["device"], x.info["backend_type"], x.info["adapter_type"] == "CPU", x)
        for index, x in enumerate(sorted(found, key=rank))
    )


def _find_dxc() -> str | None:
    """Direct3D's modern compiler. The old one, FXC, rejects barriers that it cannot prove uniform.

    It is taken from wgpu's own folders, or from beside a `dxc` on the PATH. A bare library on the
    PATH is some other program's, of any version.
    """
    from wgpu._coreutils import get_library_filename

    with suppress(RuntimeError):
        return str(get_library_filename(_DXC))
    program = shutil.which("dxc")
    return str(library) if program and (library := Path(program).with_name(_DXC)).exists() else None


@contextmanager
def _without_wayland_errors() -> Iterator[None]:
    """Mesa's drivers look for a display, and print errors if they are not told where to look."""
    if os.environ.get("XDG_RUNTIME_DIR"):
        yield
        return
    with tempfile.TemporaryDirectory() as folder:  # lavapipe crashes if it cannot write there
        os.environ["XDG_RUNTIME_DIR"] = folder
        try:
            yield
        finally:
            del os.environ["XDG_RUNTIME_DIR"]


def obstacle() -> str | None:
    """Why WebGPU cannot run on this machine, if it cannot."""
    if adapters():
        return None
    return extras.missing("webgpu", "WebGPU") or "there is no Vulkan, Metal or Direct3D 12 adapter"


def find_adapter(name: str = "") -> Adapter:
    """The adapter with this index, or else the best one with this in its description."""
    if reason := obstacle():
        raise InputError(reason)
    numbered = [x for x in adapters() if name == str(x.index)]
    # A lone digit is always an index, or `1` would find any card with a 1 in its name.
    described = [x for x in adapters() if name.casefold() in str(x).casefold() and len(name) != 1]
    if found := numbered + described:
        return found[0]
    listed = "; ".join(f"{x.index} ({x})" for x in adapters())
    raise InputError(f"there is no WebGPU adapter {name!r}; choose from {listed}")
