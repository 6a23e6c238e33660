"""Launches `kernels/cpu/shade.cpp`."""

from torch import Tensor

from splatwise.backends.cpu.launch import Kernels, gradient_buffers, row_arguments
from splatwise.backends.interface import Gradients, Harmonics, Shading, Stage, as_gradients
from splatwise.backends.rows import Rows
from splatwise.core.buffers import empty


def shade(kernels: Kernels, inputs: Harmonics, settings: Shading, rows: Rows) -> Stage:
    stored, channels = inputs.coeffs.shape[1:]
    arguments = inputs._asdict() | vars(settings) | row_arguments(rows)
    arguments |= {"stored": stored, "channels": channels, "mask": settings.flags()}
    colors = empty(len(rows), channels)
    kernels("shade", **arguments, colors=colors)

    def pullback(d_colors: Tensor | None) -> Gradients:
        if d_colors is None:
            return [None] * len(inputs)
        d_inputs = gradient_buffers(inputs)
        gradients = as_gradients(Harmonics._fields, d_inputs)
        kernels("shade_backward", **arguments, d_colors=d_colors, **gradients)
        return d_inputs

    return [colors], pullback
