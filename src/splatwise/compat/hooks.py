"""What `splatwise run` puts in place. It imports nothing heavy until the program does."""

import os
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from splatwise.compat.alias import alias_gsplat, alias_inria

_SAID = "SPLATWISE_SAID_NO_CUDA"  # which child processes inherit


def install() -> None:
    alias_gsplat()
    alias_inria()
    if torch := sys.modules.get("torch"):  # by the user's sitecustomize, or a .pth file
        _without_cuda(torch)
    else:
        sys.meta_path.insert(0, _AfterTorch())


class _AfterTorch(MetaPathFinder):
    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(fullname)
        finally:
            self._searching = False
        if spec and (loader := spec.loader):
            load = loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                load(module)
                _without_cuda(module)

            vars(loader)["exec_module"] = load_and_patch
        return spec


def _without_cuda(torch: ModuleType) -> None:
    if torch.cuda.is_available():
        return
    from splatwise.compat.no_cuda import send_cuda_to_cpu

    send_cuda_to_cpu()
    if not os.environ.get(_SAID):
        os.environ[_SAID] = "1"
        print('splatwise: there is no CUDA here, so "cuda" means the CPU', file=sys.stderr)
