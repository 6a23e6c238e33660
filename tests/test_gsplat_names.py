"""Every public name of the installed gsplat, at the same path and with the same arguments."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil

import pytest

import splatwise
from tests.promises import GSPLAT_MODULES
from tests.support import require

LEFT_OUT = {"to_cpp"}  # it converts a setting for gsplat's own extension


def plain(default):
    if isinstance(default, enum.Enum):
        return default.name
    return dataclasses.asdict(default) if dataclasses.is_dataclass(default) else default


def assert_same_arguments(ours, theirs):
    got, want = (
        [(p.name, p.kind, plain(p.default)) for p in inspect.signature(f).parameters.values()]
        for f in (ours, theirs)
    )
    assert got[: len(want)] == want, theirs
    assert all(default is not inspect.Parameter.empty for *_, default in got[len(want) :]), theirs


def public(namespace):
    return {k: x for k, x in vars(namespace).items() if k[0] != "_" and k not in LEFT_OUT}


def test_every_module_is_compared():
    found = [x.name for x in pkgutil.walk_packages(require("gsplat").__path__, "gsplat.")]
    compared = {f"gsplat.{name}" for name in [*GSPLAT_MODULES, "cuda", "version"]}
    assert set(found) - compared == {"gsplat._helper", "gsplat.cuda._backend"}


@pytest.mark.parametrize("path", ["", *(f".{name}" for name in GSPLAT_MODULES)])
def test_names_and_signatures(path):
    require("gsplat")
    ours, theirs = (importlib.import_module(root + path) for root in ("splatwise", "gsplat"))
    offered = {
        name: x
        for name, x in public(theirs).items()
        if callable(x) and getattr(x, "__module__", "").startswith(theirs.__name__)
    }
    assert offered
    for name, want in offered.items():
        got = getattr(ours, name)
        if isinstance(want, enum.EnumType):
            assert [(x.name, x.value) for x in got] == [(x.name, x.value) for x in want]
            continue
        assert_same_arguments(got, want)
        for method, function in public(want).items():
            if inspect.isfunction(function):
                assert_same_arguments(getattr(got, method), function)


def test_the_top_level_lists_gsplats_names():
    assert set(require("gsplat").all) - LEFT_OUT - {"__version__"} <= set(splatwise.__all__)


@pytest.mark.parametrize("path", GSPLAT_MODULES)
def test_what_a_module_imports_from_the_others_is_there_too(path):
    theirs, ours = require(f"gsplat.{path}"), importlib.import_module(f"splatwise.{path}")
    names = {k for k, x in public(theirs).items() if getattr(x, "__module__", "")[:7] == "gsplat."}
    assert names
    assert names - vars(ours).keys() == set()


@pytest.mark.parametrize("path", ["cuda._torch_impl", "cuda._torch_impl_2dgs", "strategy.ops"])
def test_private_functions_that_public_code_imports(path):
    theirs, ours = require(f"gsplat.{path}"), importlib.import_module(f"splatwise.{path}")
    names = [k for k, x in vars(theirs).items() if k[0] == "_" and inspect.isfunction(x)]
    assert names
    for name in names:
        assert_same_arguments(getattr(ours, name), getattr(theirs, name))
