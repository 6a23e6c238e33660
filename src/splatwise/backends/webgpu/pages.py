"""Per-Gaussian stages in parts: a buffer's worth of Gaussians, before each camera in turn."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from splatwise.backends.rows import Rows
from splatwise.backends.webgpu.buffers import Buffer
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.tensors import Array, spans


class Page(NamedTuple):
    images: range  # those of its batch
    ids: slice  # within that batch
    gaussians: slice  # among those of all batches


class PageView(NamedTuple):
    """The rows in which one camera sees a page."""

    image: int
    rows: slice
    ids: Buffer | None  # each row's Gaussian within the page, or -1; None if they are all in turn


def pages(device: Device, rows: Rows, words: int) -> list[Page]:
    """For buffers of up to so many words a Gaussian."""
    C, N = rows.cameras, rows.gaussians
    return [
        Page(range(b * C, (b + 1) * C), ids, slice(b * N + ids.start, b * N + ids.stop))
        for b in range(rows.batches)
        for ids in spans(N, device.limits.words // words)
    ]


def views_of(
    device: Device, page: Page, rows: Rows, live: Array | None = None
) -> Iterator[PageView]:
    """Rows that are not `live` [M] have no id."""
    for image in page.images:
        start, first, end = rows.starts[image], page.ids.start, page.ids.stop
        ids = None
        if rows.packed_ids is not None:
            seen = rows.packed_ids.numpy()[start : rows.starts[image + 1]]
            first, end = seen.searchsorted([first, end]).tolist()
            ids = seen[first:end].astype(np.int32) - page.ids.start
        span = slice(start + first, start + end)
        if live is not None:
            ids = np.where(
                live[span], np.arange(end - first, dtype=np.int32) if ids is None else ids, -1
            )
        yield PageView(image, span, ids if ids is None else device.upload(ids))
