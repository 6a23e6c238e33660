"""From the files of `kernels/wgsl` to complete shaders.

The files are WGSL, with five conveniences:

- `#include "path"`, from `kernels/wgsl`, brings a file in once.
- `#if NAME`, `#if !NAME`, `#else` and `#endif` test a constant, or whether a buffer was given.
- `#unroll k COUNT` repeats the lines up to `#end`, with the constant `k` from 0. Drivers do not
  reliably unroll a loop, and an array that is indexed by a variable leaves the registers.
- The constants of `rules.py`, and those of the kernel, are declared already.
- Buffers are declared without `@group` and `@binding`, and are given by name. So are the fields of
  `struct Params`, which a shader reads as `params`. Each included file may add fields to it.

Long dispatches are split, so a shader takes its workgroup's index from `group_index`.
Unlike a browser, wgpu does not clear workgroup memory.
"""

import functools
import re
import struct
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from splatwise.core import rules

SOURCES = Path(__file__).parents[2] / "kernels" / "wgsl"
PARAMS_BYTES = 256
LANES = 64  # in a workgroup of the renderer's kernels

_PRELUDE = """\
struct Dispatch { first_group: u32 }
@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<uniform> dispatch: Dispatch;
fn group_index(id: vec3u) -> u32 { return dispatch.first_group + id.x; }
"""
_FIRST_BINDING = 2
_RULES = {name: value for name, value in vars(rules).items() if name.isupper()}
_BUFFER = re.compile(r"^var<storage, (read|read_write)> (\w+):.*$", re.MULTILINE)
_PARAMS = re.compile(r"struct Params \{(.*?)\}", re.DOTALL)
_FIELD = re.compile(r"(\w+): (?:array<vec4(\w), (\d+)>|vec([24])(\w)|(\w)32)\s*(?:,|$)")
_CODES = {"f": "f", "i": "i", "u": "I"}


class Kernel(NamedTuple):
    file: str
    entry: str
    constants: tuple[tuple[str, bool | int | float], ...]


def kernel(file: str | Path, entry: str, **constants: bool | int | float) -> Kernel:
    """An entry point of a file under `kernels/wgsl`. Each set of constants is compiled once."""
    return Kernel(str(file), entry, tuple(constants.items()))


class Shader:
    """A kernel's text when it is given these buffers, and the way to pass it arguments."""

    def __init__(self, kernel: Kernel, buffers: Collection[str]) -> None:
        constants = _RULES | dict(kernel.constants)
        conditions = constants | dict.fromkeys(buffers, True)
        body = "\n".join(_unrolled(_lines(kernel.file, conditions, set()), constants))
        access = {name: mode for mode, name in _BUFFER.findall(body)}
        if unknown := set(buffers) - access.keys():
            raise TypeError(f"{kernel.file} has no buffer {', '.join(sorted(unknown))}")
        # The binding of each given buffer, and whether it is written. The others go unused.
        numbers = {name: number for number, name in enumerate(access, _FIRST_BINDING)}
        self.bindings = [(numbers[name], access[name] == "read_write") for name in buffers]
        body = _BUFFER.sub(lambda x: f"@group(0) @binding({numbers[x[2]]}) {x[0]}", body)
        declared = "".join(f"const {name} = {_literal(x)};\n" for name, x in constants.items())
        members = ",".join(x.strip().rstrip(",") for x in _PARAMS.findall(body))
        self.text = f"{_PARAMS.sub('', body)}\nstruct Params {{{members}}}\n{declared}{_PRELUDE}"
        self._file, self._fields = kernel.file, _fields(members)

    def pack(self, values: Mapping[str, Any]) -> bytearray:
        """`Params`. Fields that are not given are zero, and a vector or array is a sequence."""
        packed = bytearray(PARAMS_BYTES)
        for name, value in values.items():
            self.set(packed, name, value)
        return packed

    def set(self, packed: bytearray, name: str, value: Any) -> None:
        if name not in self._fields:
            raise TypeError(f"{self._file} has no parameter {name}")
        offset, layout = self._fields[name]
        if layout.size > 4:
            layout.pack_into(packed, offset, *value)
        else:
            layout.pack_into(packed, offset, value)


def _lines(file: str, conditions: Mapping[str, object], included: set[str]) -> Iterator[str]:
    included.add(file)
    taken: list[bool] = []
    for line in _read(file):
        match line.split():
            case ["#if", name]:
                taken.append(bool(conditions.get(name.lstrip("!"))) != name.startswith("!"))
            case ["#else"]:
                taken[-1] = not taken[-1]
            case ["#endif"]:
                taken.pop()
            case ["#include", quoted]:
                if all(taken) and quoted.strip('"') not in included:
                    yield from _lines(quoted.strip('"'), conditions, included)
            case _ if all(taken):
                yield line


def _unrolled(lines: Iterator[str], constants: Mapping[str, Any]) -> Iterator[str]:
    """The lines up to the `#end` that is not one of their own."""
    for line in lines:
        match line.split():
            case ["#unroll", name, count]:
                body = list(_unrolled(lines, constants))
                for value in range(int(constants.get(count, count))):
                    yield from (f"{{ const {name} = {value};", *body, "}")
            case ["#end"]:
                return
            case _:
                yield line


@functools.cache
def _read(file: str) -> list[str]:
    """Without comments."""
    return re.sub("//.*", "", (SOURCES / file).read_text("utf-8")).splitlines()


def _literal(value: object) -> str:
    """Numbers stay abstract, so an integer serves as u32, i32 or f32."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value)) if isinstance(value, int) else str(value)


def _fields(members: str) -> dict[str, tuple[int, struct.Struct]]:
    """Each field's offset and layout, by WGSL's rules for a uniform buffer."""
    found = _FIELD.findall(members)
    if len(found) != members.count(":"):
        raise TypeError("Params takes 32-bit scalars, vec2, vec4 and arrays of vec4")
    fields, offset = {}, 0
    for name, of_array, length, width, of_vector, of_scalar in found:
        count = 4 * int(length) if length else int(width or 1)
        offset += -offset % (4 * min(count, 4))
        fields[name] = offset, struct.Struct(f"<{count}{_CODES[of_array + of_vector + of_scalar]}")
        offset += 4 * count
    return fields


def groups_for(invocations: int) -> int:
    return -(-invocations // LANES)
