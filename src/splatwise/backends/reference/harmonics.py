"""Colours from spherical harmonics."""

import torch
from torch import Tensor

from splatwise.backends.interface import Harmonics, Shading
from splatwise.backends.rows import Rows
from splatwise.core.harmonics import basis


def shade(inputs: Harmonics, shading: Shading, rows: Rows) -> Tensor:
    eyes = inputs.eyes.flatten(0, 1).index_select(0, rows.image_ids)
    offsets = rows.gather(inputs.means) - eyes
    coeffs = rows.gather(inputs.coeffs[:, : (shading.degree + 1) ** 2])

    # A row that is not finite comes out NaN, which the compositor skips, and passes no gradient.
    finite = coeffs.isfinite().flatten(1).all(-1) & offsets.isfinite().all(-1)
    directions = torch.nn.functional.normalize(offsets.where(finite[:, None], 1), dim=-1)
    weights = basis(directions, shading.degree)
    values = (weights[..., None] * coeffs.where(finite[:, None, None], 0)).sum(-2)
    if shading.as_color:
        values = (values + 0.5).relu()
    values = values.where(finite[:, None], torch.nan)
    mask = shading.flags()
    return values if mask is None else values.where(mask[:, None], 0)
