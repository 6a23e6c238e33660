"""`alias_gsplat`, each time in a new interpreter."""

import subprocess
import sys
import tomllib

from splatwise.version import SPLATWISE_VERSION
from tests.support import require

THIRD_PARTY = """
import splatwise
splatwise.alias_gsplat()
splatwise.alias_gsplat()

import gsplat
assert gsplat is splatwise
assert gsplat.utils.log_transform is splatwise.utils.log_transform

import gsplat.compression.sort as sort
from gsplat import MCMCStrategy, __version__
from gsplat.strategy.ops import relocate
from gsplat.version import __version__ as also
assert sort.__name__ == sort.__spec__.name == "splatwise.compression.sort"
assert relocate is splatwise.strategy.ops.relocate
assert MCMCStrategy is splatwise.strategy.MCMCStrategy
assert __version__ == also == "1.5.3"

import sys
aliases = [name for name in sys.modules if name.startswith("gsplat")]
assert all(sys.modules[name] is sys.modules["splatwise" + name[6:]] for name in aliases)
try:
    import gsplat._helper  # only the real one has it
except ModuleNotFoundError as error:
    print(error.name)
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


def test_gsplats_names_give_our_modules():
    result = python(THIRD_PARTY)
    assert result.stdout == "gsplat._helper\n", result.stderr


def test_it_is_too_late_once_gsplat_is_imported():
    require("gsplat")
    result = python("import gsplat, splatwise; splatwise.alias_gsplat()")
    assert "RuntimeError: gsplat is already imported" in result.stderr


def test_the_version_is_the_projects(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    assert project["version"] == SPLATWISE_VERSION
