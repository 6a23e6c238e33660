"""Compiling with NVRTC, and keeping the results on disk."""

import functools
import os
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from splatwise.backends.cuda.sources import KERNELS, digest
from splatwise.core.files import atomic_write
from splatwise.core.progress import progress, say

# Division and square roots are then good to two units in the last place, and need no subroutine.
OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--ftz=true",
    "--prec-div=false",
    "--prec-sqrt=false",
)

_TEGRA = frozenset([53, 62, 72, 87, 88, 101, 110])  # each runs only its own machine code

_unkept: dict[Path, bytes] = {}  # what the disk would not take


class CudaError(RuntimeError, OSError):
    """NVRTC or the driver has failed. Commands report it as they would a full disk."""


def version() -> str:
    return "{}.{}".format(*checked(nvrtc.nvrtcVersion()))


def architecture_for(major: int, minor: int) -> str:
    """What to compile for a card of this compute capability.

    Machine code (`sm_`) also runs on later cards of its major version. PTX (`compute_`) runs on
    any later card, once the driver has compiled it.
    """
    card, (known,) = 10 * major + minor, checked(nvrtc.nvrtcGetSupportedArchs())
    nearest = max((x for x in known if x == card or (x < card and x not in _TEGRA)), default=0)
    if not nearest:
        raise CudaError(
            f"NVRTC {version()} compiles for sm_{min(known)} and later, and this card is sm_{card} "
            "(install torch from https://download.pytorch.org/whl/cu126, and 'cuda-bindings==12.*')"
        )
    runs = nearest == card or (nearest // 10 == major and card not in _TEGRA)
    return f"{'sm' if runs else 'compute'}_{nearest}"


def compiled(source: str, architecture: str) -> bytes:
    """What `build` gives, from the cache if it is there.

    Processes that miss at once each compile, and each put a whole file in place.
    """
    path = _cached_at(source, architecture)
    try:
        return _unkept.get(path) or path.read_bytes()
    except OSError:
        _announce(architecture, path.parent)
    code, _ = build(source, architecture)
    try:
        with atomic_write(path) as file:
            file.write(code)
    except OSError as error:
        _unkept[path] = code
        message = f"cannot keep compiled kernels in {path.parent} ({error.strerror})"
        warnings.warn(f"{message}; set XDG_CACHE_HOME", stacklevel=1)
    return code


def compile_all(sources: Iterable[str], architecture: str) -> None:
    """Fill the cache, on every core: the bindings release the GIL while NVRTC works."""
    paths = {source: _cached_at(source, architecture) for source in sources}
    missing = [x for x, path in paths.items() if not (path in _unkept or os.access(path, os.R_OK))]
    if not missing:
        return
    _announce(architecture, paths[missing[0]].parent)
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        with progress("Compiling", len(missing)) as advance:
            for job in as_completed([pool.submit(compiled, x, architecture) for x in missing]):
                job.result()
                advance("")
    finally:
        pool.shutdown(cancel_futures=True)


def build(source: str, architecture: str, *more_options: str) -> tuple[bytes, str]:
    """Machine code for such as `sm_80`, or PTX for such as `compute_80`, and the compiler's log."""
    options = [f"--gpu-architecture={architecture}", f"--include-path={KERNELS}"]
    encoded = [os.fsencode(option) for option in (*options, *OPTIONS, *more_options)]
    (program,) = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"entry.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        log = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise CudaError(f"NVRTC cannot compile for {architecture} ({status.name}):\n{text}")
        if architecture.startswith("compute_"):  # it ends in the zero that the driver looks for
            return _fetched(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), text
        return _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), text
    finally:
        checked(nvrtc.nvrtcDestroyProgram(program))


def checked(answer: tuple[Any, ...]) -> list[Any]:
    """The results of a call to NVRTC or the driver, which follow a status that is 0 for success."""
    status, *results = answer
    if status:
        raise CudaError(f"CUDA reports {status.name}")
    return results


def _cached_at(source: str, architecture: str) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "splatwise" / "cuda"
    return folder / f"{digest(source, [version(), architecture, *OPTIONS])}.{architecture}"


@functools.cache
def _announce(architecture: str, folder: Path) -> None:
    say(f"Compiling CUDA kernels for {architecture} on their first use. They are kept in {folder}.")


def _fetched(program: object, get_size: Any, get: Any) -> bytes:
    contents = bytearray(*checked(get_size(program)))
    checked(get(program, contents))
    return bytes(contents)
