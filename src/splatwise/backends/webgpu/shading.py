"""Launches `kernels/wgsl/shade.wgsl`. What it uploads stays there for the backward pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from splatwise.backends.interface import Gradients, Harmonics, Shading, Stage
from splatwise.backends.rows import Rows
from splatwise.backends.webgpu.device import Device
from splatwise.backends.webgpu.pages import pages, views_of
from splatwise.backends.webgpu.shaders import LANES, groups_for, kernel
from splatwise.backends.webgpu.tensors import as_array, download_into, summed


def shade(device: Device, inputs: Harmonics, settings: Shading, rows: Rows) -> Stage:
    means, eyes, coeffs = map(as_array, inputs)
    used, channels = (settings.degree + 1) ** 2, coeffs.shape[2]
    forward, backward = (
        kernel("shade.wgsl", entry, LANES=LANES, USED=used) for entry in ("shade", "shade_backward")
    )
    live = None if (flags := settings.flags()) is None else as_array(flags)

    colors, shaded = np.empty((len(rows), channels), np.float32), []
    for page in pages(device, rows, max(used * channels, 3)):
        given: dict[str, Any] = {"channels": channels, "as_color": settings.as_color}
        given["means"] = device.upload(means[page.gaussians])
        given["coeffs"] = device.upload(coeffs[page.gaussians, :used])
        views: list[tuple[int, slice, dict[str, Any]]] = []
        for image, span, ids in views_of(device, page, rows, live):
            count, eye = span.stop - span.start, [*eyes.reshape(-1, 3)[image].tolist(), 0]
            room = device.empty(count * channels)
            arguments = given | {"eye": eye, "count": count, "ids": ids, "colors": room}
            device.run(forward, groups_for(count), **arguments)
            views.append((image, span, arguments))
        download_into(device, [(colors[span], x["colors"]) for _, span, x in views])
        shaded.append((page.gaussians, views))

    def pullback(d_colors: Tensor | None) -> Gradients:
        if d_colors is None:
            return [None] * len(inputs)
        d_means, d_eyes, d_coeffs = (np.zeros(x.shape, np.float32) for x in (means, eyes, coeffs))
        for gaussians, views in shaded:
            parts = {"d_means": d_means[gaussians], "d_coeffs": d_coeffs[gaussians, :used]}
            sums = {name: device.zeros(x.size) for name, x in parts.items()}
            for image, span, arguments in views:
                groups = groups_for(arguments["count"])
                shares, d = device.empty(4 * groups), device.upload(as_array(d_colors)[span])
                device.run(backward, groups, **arguments, **sums, d_colors=d, d_offsets=shares)
                if inputs.eyes.requires_grad:
                    d_eyes.reshape(-1, 3)[image] -= summed(device, shares, 4)[:3]
            download_into(device, [(parts[name], sums[name]) for name in parts])
        return [*map(torch.from_numpy, (d_means, d_eyes, d_coeffs))]

    return [torch.from_numpy(colors)], pullback
