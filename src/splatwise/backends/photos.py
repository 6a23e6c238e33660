"""Photos on a device. Each goes up once and whole, whichever of its pixels a step looks at."""

import functools
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from splatwise.core.memory import device_memory

B = TypeVar("B")  # a block of a device's memory

PHOTO_SHARE = 0.15  # of a device's memory


class DevicePhotos(Generic[B]):
    """Copies of tensors' storages. Each stays for as long as its original, if there is room."""

    def __init__(self, upload: Callable[[Tensor], B], budget: int) -> None:
        self._upload, self.budget = upload, budget
        self._kept = weakref.WeakKeyDictionary[torch.UntypedStorage, B]()

    def __getitem__(self, photo: Tensor) -> B:
        storage = photo.untyped_storage()
        copy = self._kept.get(storage)
        if copy is None:
            copy = self._upload(_bytes_of(photo))
            if storage.nbytes() + sum(x.nbytes() for x in self._kept) <= self.budget:
                self._kept[storage] = copy
        return copy


@functools.cache
def photos_on(device: torch.device) -> DevicePhotos[Tensor]:
    def upload(data: Tensor) -> Tensor:
        # A copy from pageable memory may wait for all that is queued.
        return (data.pin_memory() if device.type == "cuda" else data).to(device, non_blocking=True)

    return DevicePhotos(upload, int(PHOTO_SHARE * device_memory(device)))


def storage_on(device: torch.device, photo: Tensor) -> Tensor:
    """The bytes that `photo` is a view of."""
    return _bytes_of(photo) if device.type == "cpu" else photos_on(device)[photo]


def pixels_on(device: torch.device, photo: Tensor) -> Tensor:
    """`photo` [H, W, C] uint8, which must never change."""
    if device.type != "cpu":
        whole = photos_on(device)[photo]
        return whole.as_strided(photo.shape, photo.stride(), photo.storage_offset())
    if photo.is_contiguous():
        return photo
    planes = photo.numpy().transpose(2, 0, 1)
    return torch.from_numpy(np.stack(list(planes), -1))  # thrice as fast as a pixel at a time


def _bytes_of(photo: Tensor) -> Tensor:
    return photo.as_strided((photo.untyped_storage().nbytes(),), (1,), 0)
