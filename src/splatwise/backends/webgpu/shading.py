"""Launches `kernels/wgsl/shade.wgsl`."""

from typing import Any

import torch
from torch import Tensor

from splatwise.backends.interface import Gradients, Harmonics, Shading, Stage
from splatwise.backends.rows import Rows
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.pages import PageView, pages
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.tensors import column_sums, download, upload


def shade(device: Device, inputs: Harmonics, settings: Shading, rows: Rows) -> Stage:
    used, channels = (settings.degree + 1) ** 2, inputs.coeffs.shape[3]
    coeffs, words = inputs.coeffs[:, :, :used], max(used * channels, 3)
    forward, backward = (
        kernel("shade.wgsl", entry, LANES=LANES, USED=used) for entry in ("shade", "shade_backward")
    )

    def page_arguments(page: tuple[int, slice]) -> dict[str, Any]:
        buffers = {"means": inputs.means[page], "coeffs": coeffs[page]}
        return {name: upload(device, x) for name, x in buffers.items()} | {"channels": channels}

    def row_arguments(seen: PageView) -> dict[str, Any]:
        eye = [*inputs.eyes[seen.camera].tolist(), 0]
        return {"eye": eye, "count": len(seen.ids), "ids": seen.ids}

    colors = coeffs.new_empty(len(rows), channels)
    for page, sightings in pages(device, rows, words, settings.mask):
        given = page_arguments(page) | {"as_color": settings.as_color}
        for seen in sightings:
            count, shaded = len(seen.ids), device.zeros(len(seen.ids) * channels)
            device.run(forward, groups_for(count), **given, **row_arguments(seen), colors=shaded)
            colors[seen.rows] = download(device, shaded, count, channels)

    def pullback(d_colors: Tensor | None) -> Gradients:
        if d_colors is None:
            return [None] * len(inputs)
        d_colors = d_colors.where(colors > 0 if settings.as_color else colors.isfinite(), 0)
        live = d_colors.any(1) if settings.mask is None else d_colors.any(1) & settings.mask
        d_means, d_eyes, d_coeffs = map(torch.zeros_like, inputs)
        for page, sightings in pages(device, rows, words, live):
            parts = {"d_means": d_means[page], "d_coeffs": d_coeffs[:, :, :used][page]}
            sums = {name: device.zeros(x.numel()) for name, x in parts.items()}
            given = page_arguments(page) | sums
            for seen in sightings:
                groups = groups_for(len(seen.ids))
                d_offsets, d = device.empty(4 * groups), upload(device, d_colors[seen.rows])
                arguments = given | row_arguments(seen)
                device.run(backward, groups, **arguments, d_colors=d, d_offsets=d_offsets)
                if inputs.eyes.requires_grad:
                    d_eyes[seen.camera] -= column_sums(download(device, d_offsets, groups, 4))[:3]
            for name, x in parts.items():
                x.copy_(download(device, sums[name], *x.shape))
        return d_means, d_eyes, d_coeffs

    return [colors], pullback
