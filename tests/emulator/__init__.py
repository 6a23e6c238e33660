"""Runs the CUDA kernels without a GPU: the same sources, built as host C++, on `runtime.cpp`.

It replaces the launcher and `kernels/cuda/intrinsics.h`, and nothing else. Builds are kept under
`build/emulator`. Where AddressSanitizer has been preloaded, they are instrumented for it.
"""

import ctypes
import functools
import os
import subprocess
import tempfile
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from splatwise.backends import cuda
from splatwise.backends.cuda.launch import Launcher
from splatwise.backends.cuda.sources import KERNELS, digest
from tests.emulator.memory import HOST

HERE = Path(__file__).parent
BUILDS = HERE.parents[1] / "build" / "emulator"
COMPILER = os.environ.get("CXX", "c++")
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off"]
FLAGS += ["-Dalways_inline=", "-fvisibility-inlines-hidden"]  # builds take half the time
if "libasan" in os.environ.get("LD_PRELOAD", ""):
    FLAGS += ["-Og", "-g1", "-fsanitize=address,alignment,bounds", "-fno-sanitize-recover=all"]

_TRAMPOLINE = """
extern "C" void run(const void* given) {
  splatwise::entry(*static_cast<const splatwise::Arguments*>(given));
}
"""
_one_at_a_time = threading.Lock()


class Emulator(Launcher):
    def __init__(self, device):
        super().__init__(device)
        self.seed = 0  # of the order in which blocks, warps and lanes run
        self.shuffles = Counter()  # by kernel
        self.sources = {}  # of all that it has loaded, by variant
        self.foreseen = set()  # the sources that it was asked to compile ahead
        self.selected = None  # the card that was asked for

    def load(self, source, name):
        launch = _runtime().launch
        library = ctypes.CDLL(_built(source + _TRAMPOLINE))
        self.sources[name] = source

        def run(blocks, arguments):
            shuffles = ctypes.c_longlong()
            with _one_at_a_time:
                given = ctypes.c_void_p(arguments)
                failure = launch(library.run, given, blocks, self.seed, ctypes.byref(shuffles))
            if failure:
                raise RuntimeError(f"{name}: {failure.decode()}")
            self.shuffles[name.partition("<")[0]] += shuffles.value

        return run

    def empty(self, *shape, dtype=torch.float32):
        """Soiled, so that reading what no kernel wrote shows."""
        soil = torch.nan if dtype.is_floating_point else -1
        return torch.full(shape, soil, dtype=dtype, device=self.device)


@contextmanager
def emulating(fresh=False, device=HOST, cards=1):
    """Within it, the `cuda` back ends exist and take tensors on this device, whichever the card."""
    emulator = Emulator(device) if fresh else _shared(device)
    devices = [device, *(torch.device(device.type, index) for index in range(1, cards))]
    platform = cuda.Platform(
        device.type,
        obstacle=lambda: None,
        devices=lambda: dict.fromkeys(devices, "emulated"),
        launcher=lambda _: emulator,
        refusal=lambda _: None,
        compile=lambda sources, _: emulator.foreseen.update(sources),
        select=lambda index: setattr(emulator, "selected", index),
    )
    with patch.object(cuda, "platform", platform):
        yield emulator


_shared = functools.cache(Emulator)


@functools.cache
def _runtime():
    runtime = ctypes.CDLL(_built((HERE / "runtime.cpp").read_text(), own=True), ctypes.RTLD_GLOBAL)
    runtime.launch.restype = ctypes.c_char_p
    return runtime


def _built(source, own=False):
    """The path of a shared library. With `own`, its headers are only the emulator's."""
    settings = [COMPILER, *FLAGS, *(path.read_text() for path in sorted(HERE.rglob("*.h")))]
    name = digest("", [source, *settings]) if own else digest(source, settings)
    path = BUILDS / f"{name}.so"
    if not path.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        includes = [f"-I{folder}" for folder in (HERE / "include", HERE, KERNELS)]
        plain = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
        with tempfile.TemporaryDirectory(dir=BUILDS) as folder:
            draft = Path(folder) / path.name
            command = [COMPILER, *FLAGS, *includes, "-xc++", "-", "-o", draft]
            subprocess.run(command, input=source.encode(), env=plain, check=True)
            draft.replace(path)
    return str(path)
