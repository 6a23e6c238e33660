"""`splatwise run`."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from splatwise.core.errors import InputError
from splatwise.core.files import check_exists


def run(script: Annotated[Path, tyro.conf.arg(metavar="SCRIPT|-m MODULE [ARGS]")], /) -> None:
    """Run a program that was written for gsplat or for Inria's rasterizer, unedited.

    Those imports give Splatwise, in its child processes too. Without CUDA, "cuda" means the CPU.

    Args:
        script: As for `python`: a file, or -m and a module, and then its own arguments.
    """
    run_program([str(script)])


def run_program(words: Sequence[str]) -> int:
    """Become the program, so that its signals and exit status are its own."""
    if words[0] != "-m":
        check_exists(Path(words[0]))
    elif len(words) < 2:
        raise InputError("-m needs the name of a module")
    startup = Path(__file__).parents[1] / "compat" / "startup"
    paths = [str(startup), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    if os.name != "nt":  # where exec returns to the shell at once
        os.execve(sys.executable, [sys.executable, *words], environment)
    return subprocess.call([sys.executable, *words], env=environment)
