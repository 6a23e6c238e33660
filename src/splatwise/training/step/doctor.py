"""Which back ends run on this machine, and whether each agrees with the reference."""

import platform
from collections.abc import Iterator
from typing import NamedTuple

import torch

from splatwise.backends.families import FAMILIES, Family
from splatwise.training.step.self_test import check
from splatwise.version import SPLATWISE_VERSION


class Finding(NamedTuple):
    backend: str
    device: str
    verdict: str
    failed: bool = False


def describe_machine() -> str:
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    return f"Splatwise {SPLATWISE_VERSION}, {versions}, {platform.system()}"


def examine() -> Iterator[Finding]:
    """A finding for each back end on each of its devices, and for each kind that cannot run."""
    for kind, family in FAMILIES.items():
        if obstacle := family.obstacle():
            yield Finding(kind, "", f"not available: {obstacle}", failed=kind == "cpu")
            continue
        for device in family.devices(""):
            yield from _findings(kind, family, device)


def _findings(kind: str, family: Family, device: torch.device) -> Iterator[Finding]:
    named = set()  # the plain name may stand for one of the variants
    for variant in ("", *family.variants()):
        where = f"{'adapter' if kind == 'webgpu' else device} ({family.devices(variant)[device]})"
        try:
            name = family.load(device, variant).name
        except RuntimeError as error:
            if variant:
                yield Finding(f"{kind}:{variant}", where, f"FAILED: {error}", failed=True)
            continue
        if name not in named:
            named.add(name)
            yield Finding(name, where, *check(name, device))
