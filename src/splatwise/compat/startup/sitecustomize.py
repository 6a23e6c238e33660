"""`splatwise run` puts this folder on PYTHONPATH, so every Python below it starts here."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

sys.path[:] = [x for x in sys.path if Path(x) != Path(__file__).parent]

if (hidden := PathFinder.find_spec("sitecustomize")) and hidden.loader:
    hidden.loader.exec_module(module_from_spec(hidden))

if find_spec("splatwise"):  # a child may be another environment's Python
    from splatwise.compat.hooks import install

    install()
