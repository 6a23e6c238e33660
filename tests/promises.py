"""The public surface as text. `python -m tests.promises` records additions in promises.txt.

The text is headings with a fact on each line under them. Facts are worded so that a harmless change
only adds lines, while whatever could break a caller takes a line away or adds a required argument.
"""

import dataclasses
import enum
import importlib
import inspect
import re
import sys
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin
from unittest import mock

from torch.nn import Module

from splatwise import cli
from splatwise.training.plan import Plan

RECORD = Path(__file__).with_suffix(".txt")
PREFACE = """\
# What Splatwise promises to its users: names, arguments, defaults, choices and flags.
# A number is an argument's position, and * marks one that is passed by name.
# `python -m tests.promises` records additions. Any other change breaks somebody's code.
"""
REQUIRED = ", required"

# gsplat's import paths, with names where `__all__` is absent or has gsplat's helpers too.
# test_gsplat_names.py holds those helpers to gsplat's own.
GSPLAT_MODULES = {
    "rendering": ["rasterization", "rasterization_2dgs"],
    **dict.fromkeys(["strategy", "strategy.ops", "optimizers", "compression"]),
    **dict.fromkeys(["cuda._wrapper", "cuda._torch_impl", "cuda._torch_impl_2dgs"]),
    "distributed": None,
    "exporter": ["export_splats"],
    **dict.fromkeys(["profile", "relocation", "utils"]),
    "strategy.base": ["Strategy"],
    "strategy.default": ["DefaultStrategy"],
    "strategy.mcmc": ["MCMCStrategy"],
    "optimizers.selective_adam": ["SelectiveAdam", "adam"],
    "compression.png_compression": ["PngCompression"],
    "compression.sort": ["sort_splats"],
}
MODULES = {
    **dict.fromkeys(["", "spatial", "losses", "color_correct"]),
    "version": ["SPLATWISE_VERSION"],
    **GSPLAT_MODULES,
}

# Members that only Splatwise's other packages are meant to use.
INTERNAL = {
    "Camera": {"_settled"},
    "View": {"lens", "upright", "mask", "to_srgb", "pixels", "rectify"},
    "Capture": {"left_out", "folder"},
    "Plan": {"views", "photo_side", "revision"},
    "Densifier": {"allows_lazy_adam", "observe", "wants_screens"},
    "GaussianModel": {
        *("attributes", "clear", "editing", "flat", "held", "moments", "origin", "parameters"),
        *("read", "restore", "sh_degree", "state", "step_attribute", "stepper", "table_names"),
        "shrink",
    },
    "ImageModule": {"fused"},
    "PhotometricLoss": {"after_step", "applies", "lr", "planes"},  # promised under `Loss`
    "Sample": {"backdrop", "pixels", "serial", "whole"},
}
# Users are given these and never build them, so their constructors are no promise.
HANDED_OUT = {"GaussianModel", "Mesh", "Render", "Sample"}
# What these bring is promised under their public subclasses.
PRIVATE_BASES = {"ImageComponent", "Policy"}
_PROTOCOLS = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__setitem__"}


def surface():
    """The facts under each heading, as the code has them now."""
    plan = [
        f".{field.name}" for field in dataclasses.fields(Plan) if field.name not in INTERNAL["Plan"]
    ]
    return {
        **dict(_library()),
        "splatwise.Trainer.plan": plan,
        **{f"$ splatwise {name}": list(_flags(command)) for name, command in commands().items()},
        "$ splatwise --version": [],  # answered ahead of the parser
    }


def recorded():
    headings = {}
    for line in RECORD.read_text("utf-8").splitlines():
        if line[:1] not in ("", "#", " "):
            facts = headings[line] = []
        elif line[:1] == " ":
            facts.append(line.strip())
    return headings


def broken(then, now):
    """A sentence for each promise that no longer holds."""
    for heading, facts in then.items():
        if heading not in now:
            yield f"{heading} is gone"
            continue
        new = [fact for fact in now[heading] if fact not in facts]
        for fact in facts:
            if fact not in now[heading]:
                alike = [f"; it now has `{x}`" for x in new if _subject(x) == _subject(fact)]
                yield f"{heading} has lost `{fact}`{''.join(alike[:1])}"
        yield from (f"{heading} now needs `{x}`" for x in new if x.endswith(REQUIRED))


def added(then, now):
    for heading, facts in now.items():
        if heading not in then:
            yield heading
        else:
            yield from (f"{heading}: {fact}" for fact in facts if fact not in then[heading])


def commands():
    """The functions that the command line is built from."""
    with mock.patch("tyro.extras.subcommand_cli_from_dict") as parser:
        cli.main([])
    return parser.call_args.args[0]


def _library():
    described = set()
    for path, names in MODULES.items():
        module = importlib.import_module(f"splatwise.{path}".rstrip("."))
        names = sorted(names or module.__all__)
        yield module.__name__, [name for name in names if hasattr(module, name)]
        for name in names:
            value = getattr(module, name, None)
            if callable(value) and value not in described:
                described.add(value)
                describe = _class if inspect.isclass(value) else _function
                yield from describe(f"{module.__name__}.{name}", value)


def _class(path, kind):
    hidden = INTERNAL.get(kind.__name__, ())
    facts = [f"extends {base.__name__}" for base in _public_bases(kind)]
    if issubclass(kind, enum.Enum):
        yield path, facts + [f".{member.name} = {member.value}" for member in kind]
        return
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("splatwise")]
    members = {name: getattr(kind, name) for base in ours for name in vars(base) if name[0] != "_"}
    methods = {name: x for name, x in members.items() if inspect.isroutine(x) and callable(x)}
    protocols = sorted(_PROTOCOLS.intersection(name for base in ours for name in vars(base)))
    built_by_users = kind.__name__ not in HANDED_OUT
    if dataclasses.is_dataclass(kind) and built_by_users:  # its fields are its arguments
        attributes = members.keys() - {field.name for field in dataclasses.fields(kind)}
    else:
        written = "__init__" in vars(kind) and not dataclasses.is_dataclass(kind)
        source = inspect.getsource(kind.__init__) if written else ""
        declared = (name for base in ours for name in inspect.get_annotations(base))
        attributes = {*members, *declared, *re.findall(r"self\.([a-z]\w*)", source)}
    facts += [f".{name}" for name in sorted(attributes - {*methods, *hidden}) + protocols]
    if (
        built_by_users
        and inspect.isfunction(kind.__init__)
        and kind.__init__ is not Module.__init__
    ):
        facts += _arguments(kind, hidden)
    yield path, facts
    for name in sorted(methods.keys() - hidden):
        yield from _function(f"{path}.{name}", methods[name])


def _public_bases(kind):
    for base in kind.__bases__:
        if base.__name__ in PRIVATE_BASES:
            yield from _public_bases(base)
        elif base is not object:
            yield base


def _function(path, function):
    yield f"{path}()", list(_arguments(function))


def _arguments(function, hidden=()):
    parameters = inspect.signature(function).parameters.values()
    shown = [x for x in parameters if x.name not in ("self", *hidden)]
    for position, x in enumerate(shown, 1):
        if x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD):
            yield str(x.replace(annotation=x.empty))
        else:
            yield from _value(f"{'*' if x.kind is x.KEYWORD_ONLY else position} {x.name}", x)


def _flags(command, prefix=""):
    for position, x in enumerate(inspect.signature(command).parameters.values(), 1):
        kind, *notes = (
            get_args(x.annotation) if get_origin(x.annotation) is Annotated else [x.annotation]
        )
        flag = prefix + x.name.replace("_", "-")
        if dataclasses.is_dataclass(kind):
            unnamed = any(getattr(note, "name", None) == "" for note in notes)
            yield from _flags(kind, prefix if unnamed else f"{flag}.")
        elif x.kind is x.POSITIONAL_ONLY:
            yield from _value(f"{position} argument", x)
        else:
            yield from _value(f"--{flag}", x)
            for alias in (name for note in notes for name in getattr(note, "aliases", ()) or ()):
                yield f"--{flag} is also {alias}"
            if x.annotation is bool:
                yield f"--{flag} is undone by --no-{flag}"


def _value(subject, parameter):
    default = parameter.default
    yield subject + (REQUIRED if default is parameter.empty else f" = {_spelled(default)}")
    for choice in _choices(parameter.annotation):
        yield f"{subject} may be {choice!r}"


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _spelled(default):
    if dataclasses.is_dataclass(default) and default == type(default)():
        return f"{type(default).__name__}()"
    if isinstance(default, enum.Enum):
        return str(default)
    return repr(str(default) if isinstance(default, Path) else default)


def _subject(fact):
    """The name that a fact is about, wherever it stands, and whether the fact is a choice."""
    return re.match(r"(?:[\d*]+ )?([^ ,]*)", fact)[1], " may be " in fact


def main(arguments):
    now = surface()
    if (breaks := list(broken(recorded(), now))) and arguments != ["--break"]:
        sys.exit("\n".join([*breaks, "Nothing was recorded. To break these, pass --break."]))
    sections = ("\n    ".join([heading, *facts]) + "\n" for heading, facts in now.items())
    RECORD.write_text("\n".join([PREFACE, *sections]), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
