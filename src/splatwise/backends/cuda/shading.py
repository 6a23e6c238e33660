"""Launches `kernels/cuda/shade.h`."""

import torch
from torch import Tensor

from splatwise.backends.cuda.launch import (
    Launcher,
    blocks_for,
    gaussian_blocks,
    row_arguments,
    variant,
)
from splatwise.backends.interface import Gradients, Harmonics, Shading, Stage
from splatwise.backends.rows import Rows

COEFFICIENT_TYPES = {torch.float32: "float", torch.bfloat16: "Bfloat16"}


def shade(launch: Launcher, inputs: Harmonics, settings: Shading, rows: Rows) -> Stage:
    means, eyes, coeffs = inputs
    stored, channels = coeffs.shape[1:]
    parameters = COEFFICIENT_TYPES[coeffs.dtype], settings.degree, 3 if channels == 3 else 1
    colors = launch.empty(len(rows), channels)
    arguments = inputs._asdict() | row_arguments(rows)
    arguments |= {"stored": stored, "channels": channels, "as_color": settings.as_color}
    arguments |= {"colors": colors, "shaded": launch.empty(len(rows), dtype=torch.bool)}
    kernel, shown = variant("Shade", *parameters), {"mask": settings.mask, "radii": settings.radii}
    launch("shade", kernel, blocks_for(len(rows)), **arguments, **shown)

    def pullback(d_colors: Tensor | None) -> Gradients:
        if d_colors is None:
            return [None] * len(inputs)
        (d_means,) = launch.gradient_buffers([means])
        shares = launch.camera_shares(rows, 3) if eyes.requires_grad else None
        room = launch.zeros if stored > (settings.degree + 1) ** 2 else launch.empty
        d_coeffs = room(*coeffs.shape, dtype=coeffs.dtype) if coeffs.requires_grad else None
        gradients = {"d_colors": d_colors, "d_means": d_means, "d_coeffs": d_coeffs}
        kernel, blocks = variant("ShadeBackward", *parameters), gaussian_blocks(rows)
        launch("shade", kernel, blocks, **arguments, **gradients, camera_shares=shares)
        return d_means, None if shares is None else -shares.sum(2), d_coeffs

    return [colors], pullback


def locate_eyes(launch: Launcher, viewmats: Tensor) -> Tensor:
    """In one launch, where torch's inverse takes many."""
    batches, cameras, _, _ = viewmats.shape
    count, eyes = batches * cameras, launch.empty(batches, cameras, 3)
    launch("shade", "LocateEyes", blocks_for(count), count=count, viewmats=viewmats, eyes=eyes)
    return eyes
