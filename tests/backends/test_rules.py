import re
from importlib.resources import files

import numpy as np

from splatwise.core import rules


def test_python_and_cpp_have_the_same_rules():
    header = (files("splatwise") / "kernels/math/rules.h").read_text()
    in_cpp = {}
    for name, value, divisor in re.findall(
        r"constexpr \w+ k(\w+) = (\S+?)f?(?: / (\d+))?;", header
    ):
        in_cpp[re.sub(r"\B(?=[A-Z])", "_", name).upper()] = float(value) / float(divisor or 1)
    in_python = {name: value for name, value in vars(rules).items() if name.isupper()}
    assert len(in_cpp) == header.count("constexpr")
    assert {k: np.float32(x) for k, x in in_cpp.items()} == {
        k: np.float32(x) for k, x in in_python.items()
    }
