"""The `splatwise` program: one module for each command, with its flags, progress and output.

A command is a function whose signature gives the flags and whose docstring gives the help. These
modules import the rest of the package inside their functions, so `--help` does not wait for torch.
"""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import tyro

from splatwise.cli import (
    benchmark,
    convert,
    demo,
    depth,
    doctor,
    eval,
    fit_image,
    info,
    masks,
    mesh,
    poses,
    render,
    run,
    train,
    view,
)
from splatwise.cli.map import make_map
from splatwise.cli.streams import outliving_readers
from splatwise.core.errors import InputError
from splatwise.core.signals import TERMINATING
from splatwise.version import SPLATWISE_VERSION

__all__ = ["main"]


class _Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unwinds as Ctrl-C does so that no half-written file is left."""

    def __init__(self, number: int) -> None:
        self.number = number


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments == ["--version"]:
        print(f"splatwise {SPLATWISE_VERSION}")
        return 0
    atexit.register(gc.freeze)  # or the interpreter spends half a second on torch's cycles
    with warnings.catch_warnings(), _unwinding_on_signals(), outliving_readers():
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        try:
            if arguments[:1] == ["run"] and arguments[1:2] not in ([], ["-h"], ["--help"]):
                return run.run_program(arguments[1:])  # whose flags are none of ours
            tyro.extras.subcommand_cli_from_dict(
                {
                    "train": train.command_for(arguments),
                    "poses": poses.poses,
                    "depth": depth.depth,
                    "masks": masks.masks,
                    "view": view.view,
                    "render": render.render,
                    "eval": eval.evaluate,
                    "benchmark": benchmark.benchmark,
                    "mesh": mesh.mesh,
                    "map": make_map,
                    "convert": convert.convert,
                    "info": info.info,
                    "fit-image": fit_image.fit_image,
                    "demo": demo.demo,
                    "run": run.run,
                    "doctor": doctor.doctor,
                },
                prog="splatwise",
                description="Train 3D Gaussian splats on photos, and render them.",
                args=arguments,
            )
        except (InputError, OSError, MemoryError) as error:
            # From any rank, as it may be the only one to know.
            _report("error", _cause(error), *getattr(error, "__notes__", ()), any_rank=True)
            return 1
        except KeyboardInterrupt as error:
            _report("error", "interrupted", *getattr(error, "__notes__", ()))
            return 128 + (error.number if isinstance(error, _Terminated) else signal.SIGINT)
    return 0


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    def terminate(number: int, _: object) -> None:
        raise _Terminated(number)

    heeded = [n for n in TERMINATING if signal.getsignal(n) != signal.SIG_IGN]  # not so under nohup
    usual = {number: signal.signal(number, terminate) for number in heeded}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def _report(kind: str, *messages: object, any_rank: bool = False) -> None:
    lines = [line for message in messages for line in str(message).splitlines()]
    rank = os.environ.get("RANK", "0")
    if rank == "0":
        print(f"{kind}:", *lines, file=sys.stderr)
    elif any_rank:
        print(f"{kind} on rank {rank}:", *lines, file=sys.stderr)
