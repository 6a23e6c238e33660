"""JSON from a stranger's file. Each value is checked as it is taken, and a wrong one is named."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from splatwise.core.unpacking import FormatError, decoding, parse_json

_T = TypeVar("_T")


@dataclass(frozen=True)
class JsonTree:
    value: Any
    name: str = "JSON"  # its key in its parent

    @classmethod
    def parse(cls, data: bytes) -> "JsonTree":
        return cls(parse_json(data))

    def __contains__(self, key: str) -> bool:
        return key in self.table()

    def __getitem__(self, key: str) -> "JsonTree":
        if key not in self:
            raise FormatError(f"{key!r} is missing")
        return JsonTree(self.value[key], key)

    def get(self, key: str, default: object = None) -> "JsonTree":
        return JsonTree(self.table().get(key, default), key)

    def __len__(self) -> int:
        return len(self._of_type(list, "a list"))

    def __iter__(self) -> Iterator["JsonTree"]:
        return map(self.item, range(len(self)))

    def item(self, index: object) -> "JsonTree":
        if not isinstance(index, int) or not 0 <= index < len(self):
            raise FormatError(
                f"it refers to number {reprlib.repr(index)} of its {self.name}, which is not there"
            )
        return JsonTree(self.value[index], f"{self.name}[{index}]")

    def table(self) -> dict[str, Any]:
        return self._of_type(dict, "a table")

    def text(self) -> str:
        return self._of_type(str, "text")

    def count(self) -> int:
        if type(self.value) is not int or not 0 <= self.value < 2**60:
            raise self.refusal("a whole number from 0 up")
        return self.value

    def numbers(self, length: int | None = None) -> NDArray[np.float64]:
        """A number or nested lists of them, flattened. A null is NaN."""
        with decoding(str(self.refusal("numbers"))):
            numbers = np.array(self.value, np.float64).reshape(-1)
        if length not in (None, len(numbers)):
            raise self.refusal(f"{length} numbers")
        return numbers

    def refusal(self, wanted: str) -> FormatError:
        return FormatError(f"its {self.name}, {reprlib.repr(self.value)}, is not {wanted}")

    def _of_type(self, kind: type[_T], wanted: str) -> _T:
        if not isinstance(self.value, kind):
            raise self.refusal(wanted)
        return self.value
