"""Moving tensors to and from one device, and keeping count."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from splatwise.backends.webgpu import Buffer, Device
from splatwise.spatial.arguments import Refusal
from splatwise.spatial.resident import Place, Resident

LANES = 256  # in a workgroup, where each invocation has one output

Launch = Callable[[Buffer, Buffer, int], None]  # from a source to a result, for so many images


@dataclass
class Record:
    """What has happened so far under `on_webgpu`."""

    adapter: str
    ran: Counter[str] = field(default_factory=Counter)  # calls on the device, by operator
    declined: Counter[str] = field(default_factory=Counter)  # spatial calls left to PyTorch
    uploads: int = 0  # tensors, apart from weights
    weight_uploads: int = 0
    downloads: int = 0


class _Uploaded(NamedTuple):
    bits: NDArray[np.int32]
    buffer: Buffer


# For each tensor that is still alive, an `_Uploaded` for each (device, use).
_WEIGHTS = WeakIdKeyDictionary()


class Session:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.record = Record(str(device.adapter))

    def holds(self, tensor: object) -> bool:
        place = tensor.place if isinstance(tensor, Resident) else None
        return place is not None and place.device is self.device

    def source(self, tensor: Tensor) -> Buffer:
        """The tensor's values on the device, in C order."""
        if isinstance(tensor, Resident) and tensor.place and self.holds(tensor):
            return tensor.place.buffer
        self.check_fits("a tensor", tensor.numel())
        self.record.uploads += 1
        return self.device.upload(tensor.numpy(force=True))

    def weights(
        self,
        owner: Tensor,
        use: Hashable,
        values: Tensor | None = None,
        arrange: Callable[[Tensor], Tensor] = lambda values: values,
    ) -> Buffer:
        """`arrange(values)`, uploaded again only if the values, by default the owner's, changed.

        They are compared with a copy. A tensor's version counter would be cheaper, but it misses
        writes through `.data` or NumPy, and tensors made in inference mode have none.
        """
        values = (owner if values is None else values).detach()
        bits = values.numpy(force=True).view(np.int32)
        known: dict[Hashable, _Uploaded] = _WEIGHTS.setdefault(owner, {})
        key = self.device, use
        if key not in known or not np.array_equal(known[key].bits, bits):
            arranged = arrange(values)
            self.check_fits("a layer's weights", arranged.numel())
            known[key] = _Uploaded(bits.copy(), self.device.upload(arranged.numpy(force=True)))
            self.record.weight_uploads += 1
        return known[key].buffer

    def download(self, buffer: Buffer) -> Tensor:
        self.record.downloads += 1
        return torch.from_numpy(self.device.download(buffer))

    def result(self, buffer: Buffer, shape: Sequence[int], channels_last: bool) -> Resident:
        return Resident(_empty(shape, channels_last), Place(self.device, buffer, self.download))

    def map_images(
        self, input: Tensor, each: Sequence[int], launch: Launch, channels_last: bool
    ) -> Tensor:
        """Make a result of shape `each` from an image [C, H, W], or from each one of a batch.

        A batch that does not fit in a buffer is done in parts, which are joined on the host.
        """
        shape, words = (*input.shape[:-3], *each), math.prod(each)
        largest = max(words, math.prod(input.shape[-3:]))
        self.check_fits("one image or its result", largest)

        def run(part: Tensor) -> Buffer:
            images = math.prod(part.shape[:-3])
            result = self.device.empty(images * words)
            launch(self.source(part), result, images)
            return result

        most = self.device.limits.words // largest
        if math.prod(input.shape[:-3]) <= most:
            return self.result(run(input), shape, channels_last)
        whole = _empty(shape, channels_last)
        for part, target in zip(input.split(most), whole.split(most), strict=True):
            target.copy_(self.download(run(part)).view(target.shape))
        return whole

    def check_fits(self, what: str, words: int) -> None:
        if words > self.device.limits.words:
            raise Refusal(
                f"{what} would take {4 * words:,} bytes, and {self.device.adapter.name} takes "
                f"buffers of up to {4 * self.device.limits.words:,}"
            )


def groups_for(count: int, each: int = LANES) -> int:
    return -(-count // each)


def xy(sides: Sequence[int]) -> tuple[int, int]:
    """The last two sides of a shape, in the shaders' order."""
    return sides[-1], sides[-2]


def is_channels_last(tensor: Tensor) -> bool:
    """PyTorch's results keep this layout, and a model's `view` may depend on that."""
    if tensor.ndim != 4:
        return False
    _, channels, height, width = tensor.shape
    image, channel, row, column = tensor.stride()
    nested = 0 < channel * channels <= column and column * width <= row and row * height <= image
    return nested and not tensor.is_contiguous()


def _empty(shape: Sequence[int], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last and len(shape) == 4 else torch.contiguous_format
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=layout)
