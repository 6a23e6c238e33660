"""Per-Gaussian stages in parts: a buffer's worth of Gaussians, before each camera in turn."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from splatwise.backends.rows import Rows
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.tensors import spans, upload


class PageView(NamedTuple):
    """The rows in which one camera sees a page."""

    camera: tuple[int, int]  # its batch, and its place in that
    rows: slice
    ids: Buffer  # each row's Gaussian within the page, or -1


class Page(NamedTuple):
    gaussians: tuple[int, slice]  # an index into [B, N]
    sightings: Iterator[PageView]


def pages(device: Device, rows: Rows, words: int, live: Tensor | None = None) -> Iterator[Page]:
    """For buffers of up to so many words a Gaussian. Rows that are not `live` [M] have no id."""
    images = rows.spans

    def sightings(batch: int, page: slice) -> Iterator[PageView]:
        for camera in range(rows.cameras):
            image = images[batch * rows.cameras + camera]
            ends = torch.tensor([page.start, page.stop])
            first, end = torch.searchsorted(rows.gaussian_ids[image], ends).tolist()
            span = slice(image.start + first, image.start + end)
            ids = (rows.gaussian_ids[span] - page.start).int()
            ids = ids if live is None else ids.where(live[span], -1)
            yield PageView((batch, camera), span, upload(device, ids))

    for batch in range(rows.batches):
        for page in spans(rows.gaussians, device.limits.words // words):
            yield Page((batch, page), sightings(batch, page))
