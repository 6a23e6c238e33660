"""`splatwise doctor`."""

import platform
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from splatwise.version import SPLATWISE_VERSION

if TYPE_CHECKING:
    import torch

    from splatwise.backends.families import Family


class _Finding(NamedTuple):
    backend: str
    device: str
    result: str
    failed: bool = False


def doctor() -> None:
    """List the back ends and their devices, and check each against the reference."""
    import torch

    from splatwise.backends.families import FAMILIES

    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    print(f"Splatwise {SPLATWISE_VERSION}, {versions}, {platform.system()}")
    failed = False
    for kind, family in FAMILIES.items():
        for finding in _check_family(kind, family):
            where = f"{finding.device}: " if finding.device else ""
            print(f"{finding.backend:14}{where}{finding.result}", flush=True)
            failed |= finding.failed
    if failed:
        raise SystemExit(1)


def _check_family(kind: str, family: "Family") -> Iterator[_Finding]:
    """A finding for each of its back ends on each device, or one that says why it cannot run."""
    if obstacle := family.obstacle():
        yield _Finding(kind, "", f"not available: {obstacle}", failed=kind == "cpu")
    else:
        for device in family.devices(""):
            yield from _check_device(kind, family, device)


def _check_device(kind: str, family: "Family", device: "torch.device") -> Iterator[_Finding]:
    from splatwise.training.step.self_test import check

    named = set()  # the plain name may stand for one of the variants
    for variant in ("", *family.variants()):
        where = f"{'adapter' if kind == 'webgpu' else device} ({family.devices(variant)[device]})"
        if refusal := family.refusal(device):
            yield _Finding(kind, where, f"not available: {refusal}")
            return
        try:
            name = family.load(device, variant).name
        except RuntimeError as error:
            if variant:
                yield _Finding(f"{kind}:{variant}", where, f"FAILED: {error}", failed=True)
            continue
        if name not in named:
            named.add(name)
            yield _Finding(name, where, *check(name, device))
