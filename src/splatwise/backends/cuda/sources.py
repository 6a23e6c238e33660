"""The kernels' sources: the shipped headers, and an entry point for each use of them."""

import functools
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

KERNELS = Path(__file__).parents[2] / "kernels"

_ENTRY_POINT = """\
#include "cuda/{header}.h"

namespace splatwise {{

using Launched = {kernel};

struct Arguments {{
{fields}}};

SW_KERNEL(kThreads, Launched::kBlocksPerSm) entry(const SW_IN_PLACE Arguments given) {{
  Launched kernel{{}};
{assignments}  kernel.run();
}}

}}  // namespace splatwise
"""


def entry_point(header: str, kernel: str, fields: dict[str, str]) -> str:
    """A program that sets these fields of a kernel, from values of these C++ types, and runs it.

    So the compiler matches Python's arguments to the kernel by name, and refuses unknown ones.
    """
    return _ENTRY_POINT.format(
        header=header,
        kernel=kernel,
        fields="".join(f"  {kind} {name};\n" for name, kind in fields.items()),
        assignments="".join(f"  kernel.{name} = given.{name};\n" for name in fields),
    )


def digest(source: str, settings: Iterable[str]) -> str:
    """A name that changes with the source, with any header that it reaches, and with `settings`."""
    texts = [source]
    for text in texts:
        headers = map(_header, re.findall(r'^#include "(.+)"', text, re.MULTILINE))
        texts += [header for header in headers if header not in texts]
    return hashlib.sha256("\0".join([*texts, *settings]).encode()).hexdigest()[:32]


@functools.cache
def _header(name: str) -> str:
    return (KERNELS / name).read_text("utf-8")
