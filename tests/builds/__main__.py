"""Runs the CPU back end's tests on another build: python -m tests.builds BUILD [PYTEST ARGUMENT]"""

import argparse
import sys

import pytest

from splatwise.backends import cpu
from tests.builds import BUILDS, Server

SUITE = [
    "tests/backends/test_cpu.py",
    "tests/backends/test_bounds.py",
    "tests/backends/test_descriptors.py",
    "tests/ops",
    "tests/rendering",
    "tests/training/step/test_step.py",
]


class OnlyTheCpu:
    def pytest_collection_modifyitems(self, items):
        items[:] = [
            item
            for item in items
            if (chosen := self._backends(item)) and all(x.name.startswith("cpu") for x in chosen)
        ]

    def _backends(self, item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        return [
            given[name]
            for name in ("backend", "kernels", "tensor_kernels", "cpu", "chosen")
            if name in given
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", choices=BUILDS)
    chosen, for_pytest = parser.parse_known_args()
    server = Server(chosen.build)
    name = BUILDS[chosen.build].instruction_set
    cpu.instruction_sets = lambda: [name]
    sys.modules[f"splatwise._cpu_{name}"] = server
    status = pytest.main(["-o", f"testpaths={' '.join(SUITE)}", *for_pytest], [OnlyTheCpu()])
    return server.close() or status


sys.exit(main())
