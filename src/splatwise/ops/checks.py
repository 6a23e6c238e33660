"""Checks on the arguments of public functions, with errors that name the argument."""

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

Shape = tuple[int | str, ...]  # a letter matches any size

# With these, a row of an image and every per-tile array stay within the kernels' 32-bit indices.
MAX_SIDE = 32768  # pixels
MAX_CHANNELS = 16384


class ArgumentChecker:
    """Admits the tensors of one call, which computes on the device and in the type of the first.

    That type is float64 if the first tensor is, and float32 otherwise.
    """

    def __init__(self, name: str, first: Tensor) -> None:
        _as_tensor(name, first)
        self._first = name
        self.device = first.device
        self.dtype = torch.float64 if first.dtype == torch.float64 else torch.float32

    def floats(
        self, name: str, tensor: Tensor | None, *shapes: Shape, keep: Collection[torch.dtype] = ()
    ) -> Tensor:
        """The tensor if it has one of `shapes`, contiguous, in the call's type or one to `keep`."""
        return self._converted(name, self._check(name, tensor, shapes), keep)

    def colors(
        self, name: str, tensor: Tensor | None, *shapes: Shape, keep: Collection[torch.dtype] = ()
    ) -> Tensor:
        """`floats` whose last axis holds channels."""
        tensor = self._check(name, tensor, shapes)
        shape = tensor.shape
        if not 1 <= shape[-1] <= MAX_CHANNELS:
            expected = f"at most {MAX_CHANNELS} channels" if shape[-1] else "a channel or more"
            raise ValueError(f"{name} has shape {list(shape)}; expected {expected}")
        return self._converted(name, tensor, keep)

    def integers(self, name: str, tensor: Tensor | None, *shapes: Shape) -> Tensor:
        tensor = self._check(name, tensor, shapes)
        if tensor.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{name} has type {tensor.dtype}; expected torch.int32 or torch.int64")
        return tensor.contiguous()

    def indices(self, name: str, tensor: Tensor | None, end: int, *shapes: Shape) -> Tensor:
        """Integers from 0 to end - 1, as int64."""
        tensor = self.integers(name, tensor, *shapes).long()
        check_span(name, extremes(tensor).tolist(), end)
        return tensor

    def flags(self, name: str, tensor: Tensor, *shapes: Shape) -> Tensor:
        tensor = self._check(name, tensor, shapes)
        if tensor.dtype != torch.bool:
            raise TypeError(f"{name} has type {tensor.dtype}; expected torch.bool")
        return tensor.contiguous()

    def _check(self, name: str, given: object, shapes: tuple[Shape, ...]) -> Tensor:
        tensor = _as_tensor(name, given)
        if tensor.device != self.device:
            raise ValueError(
                f"{name} is on {tensor.device}; expected {self.device}, where {self._first} is"
            )
        for shape in shapes:
            if _fits(tensor.shape, shape):
                return tensor
        expected = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected {expected}")

    def _converted(self, name: str, tensor: Tensor, keep: Collection[torch.dtype]) -> Tensor:
        dtype = tensor.dtype
        if dtype == self.dtype or dtype in keep:
            return tensor.contiguous()
        if not dtype.is_floating_point:
            raise TypeError(f"{name} has type {dtype}; expected a floating-point type")
        return tensor.to(self.dtype).contiguous()


def extremes(integers: Tensor) -> Tensor:
    """The least and the most, or nothing if there are none."""
    return torch.stack(integers.aminmax()) if integers.numel() else integers.flatten()


def check_span(name: str, span: list[int], end: int) -> None:
    """That the `extremes` of some indices lie from 0 to end - 1."""
    if span and (span[0] < 0 or span[1] >= end):
        raise ValueError(f"{name} spans {span[0]} to {span[1]}; expected 0 to {end - 1}")


def one_of(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; expected an integer") from None
    if not least <= number <= most:
        raise ValueError(f"{name} is {number}; expected {least} to {most}")
    return number


def side(name: str, pixels: int) -> int:
    """The width or height of an image or a tile."""
    return whole_number(name, pixels, 1, MAX_SIDE)


def _as_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is of type {type(value).__name__}; expected a torch.Tensor")
    return value


def _fits(actual: torch.Size, shape: Shape) -> bool:
    if actual == shape:
        return True
    for got, want in zip(actual, shape, strict=False):
        if not isinstance(want, str) and got != want:
            return False
    return len(actual) == len(shape)
