"""The checkpoint file, as docs/training.md specifies it. Every later version must read it.

Arrays go in and out one at a time, so that neither saving nor resuming holds the state twice.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self
from zipfile import ZIP_STORED, ZipFile

import numpy as np
import torch
from numpy.lib import format as npy
from numpy.typing import NDArray
from torch import Tensor

from splatwise.core.errors import InputError
from splatwise.core.files import atomic_write
from splatwise.core.unpacking import FormatError, decoding
from splatwise.training.appearance.response import LIMITS, Responses
from splatwise.training.config import TrainConfig
from splatwise.training.conflicts import check_together
from splatwise.training.plan import REVISION, Plan
from splatwise.training.settings import to_table, updated
from splatwise.version import SPLATWISE_VERSION

CHECKPOINT = "checkpoint.npz"
FORMAT, VERSION = "splatwise checkpoint", 1
_STATE = "state/"
_STORED_AS = {"statistics": "tallies"}

Arrays = Iterable[tuple[str, Tensor]]


@dataclass(frozen=True)
class Header:
    step: int  # steps done
    seconds: float  # spent on them
    not_finite: int  # gradients held back in them
    config: TrainConfig
    plan: Plan
    inputs: Mapping[str, Any]  # see `provenance`


def write_checkpoint(
    path: Path,
    header: Header,
    cameras: NDArray[np.float32],
    state: Arrays,
    responses: Responses | None = None,
) -> None:
    """`state` is empty at step 0, where it follows from the rest."""
    table = {"format": FORMAT, "version": VERSION, "written_by": SPLATWISE_VERSION}
    table |= vars(header) | {"config": to_table(header.config), "plan": asdict(header.plan)}
    with atomic_write(path) as file, ZipFile(file, "w") as archive:

        def add(name: str, array: NDArray[Any]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)

        add("header", np.array(json.dumps(table).encode()))
        add("cameras", cameras)
        if responses:
            add("responses", responses.table)
        for name, tensor in state:
            # NumPy has no bfloat16, and float32 holds it exactly.
            exact = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
            add(_member(name), exact.numpy(force=True))


def read_header(path: Path) -> Header:
    with Checkpoint(path) as checkpoint:
        return checkpoint.header


class Checkpoint:
    """A file to read, in a `with` block. Whatever is wrong with it is an `InputError`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __enter__(self) -> Self:
        if not self.path.is_file():
            raise InputError(f"there is no checkpoint to resume from at {self.path}")
        self._file = self.path.open("rb")
        try:
            with self._blamed():
                with decoding():
                    self._archive = ZipFile(self._file)
                text = self._array("header")
                with decoding():
                    table = json.loads(text.item())
                self.header = self._parsed(table)
                self._expect("cameras", np.dtype(np.float32), (self._rows("cameras"), 3, 7))
                self.cameras: NDArray[np.float32] = self._array("cameras")
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def names(self) -> list[str]:
        """Those of the state's arrays, as they are stored."""
        members = [name for name in self._archive.namelist() if name.startswith(_STATE)]
        return [name.removeprefix(_STATE).removesuffix(".npy") for name in members]

    def responses(self) -> Responses | None:
        """Those by which the run evens out its photos, if it does."""
        if "responses.npy" not in self._archive.namelist():
            return None
        with self._blamed():
            self._expect("responses", LIMITS.dtype, (self.header.plan.views, len(LIMITS)))
            if not (np.abs(table := self._array("responses")) <= LIMITS).all():
                raise FormatError("its responses are out of range")
        return Responses(table)

    def check_state(self, fresh: Arrays, tables: Iterable[str], unchecked: Iterable[str]) -> None:
        """The kernels trust the state's shapes, so hold them to those of a new run.

        The `tables` have a row for each Gaussian. Arrays whose names start with one of `unchecked`
        are their owners' to judge.
        """
        with self._blamed():
            ranks = self._rows(f"{_STATE}shares")
            self._expect(f"{_STATE}shares", np.dtype(np.int64), (ranks,))
            if min(shares := self.read("shares").tolist(), default=0) < 1:
                raise FormatError("one of its ranks has no Gaussians")
            rows = dict.fromkeys(tables, sum(shares)) | {"shares": ranks}
            stored = {_STATE + x for x in self.names() if not x.startswith(tuple(unchecked))}
            for name, like in fresh:
                shape = (rows.get(name, len(like)), *like.shape[1:])
                self._expect(_member(name), like[:0].numpy(force=True).dtype, shape)
                stored.discard(_member(name))
            if stored:
                raise self._unknown(f"there is no array {min(stored)!r}")

    def read(self, name: str) -> Tensor:
        """One array of the state."""
        with self._blamed():
            array = self._array(_member(name))
            with decoding():  # it may be of a type that torch lacks
                return torch.from_numpy(array)

    def _parsed(self, table: Mapping[str, Any]) -> Header:
        if _entry(table, "format", str) != FORMAT:
            raise FormatError(f"its format is {table['format']!r}")
        self._writer = f"Splatwise {table.get('written_by')!s:.40}"
        if (version := _number(table, "version", int, 1)) > VERSION:
            raise self._unknown(f"it has format version {version}, not {VERSION}")
        try:
            # A setting that is newer than the file takes its default. Where that is not how runs
            # went before, give older files the value that is.
            config = updated(TrainConfig(), _entry(table, "config", dict))
            check_together(config)
        except InputError as error:
            raise self._unknown(error) from error

        kinds = {field.name: field.type for field in fields(Plan)}
        if unknown := _entry(table, "plan", dict).keys() - kinds.keys():
            raise self._unknown(f"a plan has no {min(unknown)!r}")
        planned = {"revision": 1, "overlap": Plan.overlap, "spacing": Plan.spacing} | table["plan"]
        plan = Plan(**{name: _planned(planned, name, kind) for name, kind in kinds.items()})
        if plan.revision > REVISION:
            raise self._unknown(f"its run follows revision {plan.revision} of the recipe")
        if (step := _number(table, "step", int, 0)) > plan.steps:
            raise FormatError(f"it is at step {step} of {plan.steps}")
        totals = _number(table, "seconds", float, 0), _number(table, "not_finite", int, 0)
        return Header(step, *totals, config, plan, _entry(table, "inputs", dict))

    def _array(self, name: str) -> NDArray[Any]:
        self._layout(name)
        with decoding(), self._archive.open(f"{name}.npy") as member:
            return npy.read_array(member, allow_pickle=False)

    def _layout(self, name: str) -> tuple[np.dtype[Any], tuple[int, ...]]:
        """An array's type and shape, once the file is seen to hold that many bytes for it."""
        if f"{name}.npy" not in self._archive.namelist():
            raise FormatError(f"it lacks {name}")
        entry = self._archive.getinfo(f"{name}.npy")
        if entry.compress_type != ZIP_STORED:
            raise FormatError(f"its {name} is compressed")
        with decoding(), self._archive.open(entry) as member:
            npy.read_magic(member)
            shape, _, dtype = npy.read_array_header_1_0(member)
            # To the byte, as the checksum is only compared once a member is read to its end.
            size = member.tell() + math.prod(shape) * dtype.itemsize
        if not size == entry.file_size <= self._file.seek(0, 2):
            raise FormatError(f"its {name} is not the size of {dtype} {shape}")
        return dtype, shape

    def _rows(self, name: str) -> int:
        return math.prod(self._layout(name)[1][:1])

    def _expect(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        if (found := self._layout(name)) != (dtype, shape):
            raise FormatError(f"its {name} is {found[0]} {found[1]}, not {dtype} {shape}")

    def _unknown(self, cause: object) -> InputError:
        return InputError(
            f"Splatwise {SPLATWISE_VERSION} cannot read {self.path}, written by {self._writer}: "
            f"{cause}. If that release is a later one, upgrade"
        )

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (FormatError, OSError) as error:
            raise InputError(
                f"{self.path} is damaged, or is not a Splatwise checkpoint: {error}"
            ) from error


def _member(name: str) -> str:
    return _STATE + _STORED_AS.get(name, name)


def _entry(table: Any, name: str, kind: type = object) -> Any:
    if not isinstance(table, dict) or name not in table:
        raise FormatError(f"it lacks {name!r}")
    if not isinstance(table[name], kind):
        raise FormatError(f"its {name} is {table[name]!r:.40}")
    return table[name]


def _planned(plan: Mapping[str, Any], name: str, kind: Any) -> Any:
    """Within what the kernels hold in 32 bits."""
    return _number(plan, name, kind, *((1, 2**31 - 1) if kind is int else (1e-30, 1e30)))


def _number(table: Mapping[str, Any], name: str, kind: Any, low: float, high: float = 2**63) -> Any:
    value = _entry(table, name)
    if type(value) not in (int, kind) or not low <= value <= high:
        raise FormatError(f"its {name} is {value!r:.40}")
    return kind(value)
