"""Compiling with NVRTC, and keeping the results on disk."""

import os
import warnings
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from splatwise.backends.cuda.sources import KERNELS, digest
from splatwise.core.files import atomic_write

# Division and square roots are then good to two units in the last place, and need no subroutine.
OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--ftz=true",
    "--prec-div=false",
    "--prec-sqrt=false",
)


def cubin(source: str, architecture: str) -> bytes:
    """Machine code, from the cache if it is there.

    Processes that miss at once each compile, and each put a whole file in place.
    """
    version = "{}.{}".format(*checked(nvrtc.nvrtcVersion()))
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "splatwise" / "cuda"
    path = folder / f"{digest(source, [version, architecture, *OPTIONS])}.cubin"
    try:
        return path.read_bytes()
    except OSError:
        code, _ = build(source, architecture)
    try:
        with atomic_write(path) as file:
            file.write(code)
    except OSError as error:
        message = f"cannot keep compiled kernels in {folder} ({error.strerror}); set XDG_CACHE_HOME"
        warnings.warn(message, stacklevel=1)
    return code


def build(source: str, architecture: str, *more_options: str) -> tuple[bytes, str]:
    """Machine code for an architecture such as `sm_80`, and the compiler's log."""
    options = [f"--gpu-architecture={architecture}", f"--include-path={KERNELS}"]
    encoded = [os.fsencode(option) for option in (*options, *OPTIONS, *more_options)]
    (program,) = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"entry.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        log = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(f"NVRTC cannot compile for {architecture} ({status.name}):\n{text}")
        return _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), text
    finally:
        checked(nvrtc.nvrtcDestroyProgram(program))


def checked(answer: tuple[Any, ...]) -> list[Any]:
    """The results of a call to NVRTC or the driver, which follow a status that is 0 for success."""
    status, *results = answer
    if status:
        raise RuntimeError(f"CUDA reports {status.name}")
    return results


def _fetched(program: object, get_size: Any, get: Any) -> bytes:
    contents = bytearray(*checked(get_size(program)))
    checked(get(program, contents))
    return bytes(contents)
