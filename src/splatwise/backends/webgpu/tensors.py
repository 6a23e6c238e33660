"""Between torch's tensors on the CPU and the device's buffers."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device

Array = NDArray[Any]

_LARGEST = torch.finfo(torch.float32).max


def finite32(number: float) -> float:
    """Within float32's finite range."""
    return min(max(number, -_LARGEST), _LARGEST)


def as_array(tensor: Tensor) -> Array:
    """For the bookkeeping around a launch, where torch's operations cost several times as much."""
    return tensor.numpy(force=True)


def upload(device: Device, tensor: Tensor) -> Buffer:
    if tensor.dtype not in (torch.float32, torch.int32, torch.uint8):
        raise TypeError(f"no kernel reads {tensor.dtype}")
    return device.upload(tensor.detach().numpy())


def download(device: Device, buffer: Buffer, *shape: int) -> Tensor:
    return torch.from_numpy(device.download(buffer).reshape(shape))


def download_into(device: Device, parts: Sequence[tuple[Array, Buffer]]) -> None:
    """Fill each array from its buffer, after one wait."""
    fetched = device.fetch(*(buffer for _, buffer in parts))()
    for (array, _), values in zip(parts, fetched, strict=True):
        array[...] = values.reshape(array.shape)


def summed(device: Device, shares: Buffer, width: int) -> Array:
    """The sum of the workgroups' shares, [width]."""
    return column_sums(download(device, shares, -1, width)).numpy()


def columns(table: Tensor, *widths: int) -> list[Tensor]:
    """The last axis cut up, into tensors of their own."""
    return [x.clone(memory_format=torch.contiguous_format) for x in table.split(widths, -1)]


def column(table: Array, place: int | slice) -> Tensor:
    """One or several, as a tensor of its own."""
    return torch.from_numpy(table[:, place].copy())


def column_sums(rows: Tensor) -> Tensor:
    """`rows.sum(0)`, in an order that does not follow the thread count."""
    return torch.from_numpy(rows.numpy().sum(0, "float64")).float()


def spans(count: int, most: int) -> list[slice]:
    """`range(count)` in pieces of at most so many."""
    most = max(most, 1)
    return [slice(start, min(start + most, count)) for start in range(0, count, most)]
