"""Standing in for gsplat and for Inria's packages, so that code written for them runs unedited."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from splatwise import version

# Each module's names, and where in Splatwise they are.
_INRIA = {
    "diff_gaussian_rasterization": (
        "rendering.inria",
        ["GaussianRasterizationSettings", "GaussianRasterizer"],
    ),
    "fused_ssim": ("compat.companions", ["fused_ssim"]),
    "simple_knn": ("compat", []),
    "simple_knn._C": ("compat.companions", ["distCUDA2"]),
}


def alias_gsplat() -> None:
    """Make `import gsplat`, and every import below it, give Splatwise's own modules.

    Call it before anything imports gsplat; it holds for this process. From then on `__version__`
    reads "1.5.3" under both names, for code that checks it. Splatwise's own release stays in
    `splatwise.version.SPLATWISE_VERSION`.
    """
    package = sys.modules["splatwise"]
    if (imported := sys.modules.get("gsplat")) is package:
        return
    if imported is not None:
        raise RuntimeError(
            f"gsplat is already imported ({imported!r}), and what has used it would keep it. "
            "Call splatwise.alias_gsplat() before anything imports gsplat."
        )
    vars(package)["__version__"] = version.__version__ = version.GSPLAT_VERSION
    sys.meta_path.insert(0, _Redirect())
    sys.modules["gsplat"] = package


def alias_inria() -> None:
    """Make `diff_gaussian_rasterization`, `simple_knn` and `fused_ssim` give Splatwise's own.

    Call it before anything imports those; it holds for this process.
    """
    if any(isinstance(finder, _Inria) for finder in sys.meta_path):
        return
    if imported := sorted(_INRIA.keys() & sys.modules.keys()):
        raise RuntimeError(
            f"{imported[0]} is already imported, and what has used it would keep it. "
            "Call splatwise.alias_inria() before anything imports it."
        )
    sys.meta_path.insert(0, _Inria())


class _Inria(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self, is_package=True) if fullname in _INRIA else None

    def exec_module(self, module: ModuleType) -> None:
        home, names = _INRIA[module.__name__]
        ours = importlib.import_module(f"splatwise.{home}")
        vars(module).update({name: getattr(ours, name) for name in names})


class _Redirect(MetaPathFinder, Loader):
    """Without this, Python would run our files a second time under gsplat's names."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.startswith("gsplat.") and importlib.util.find_spec(_ours(fullname)):
            return ModuleSpec(fullname, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever it finds here afterwards, and the blank `module` is dropped.
        sys.modules[module.__name__] = importlib.import_module(_ours(module.__name__))


def _ours(name: str) -> str:
    return "splatwise" + name.removeprefix("gsplat")
