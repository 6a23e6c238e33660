"""The ways of fitting a Gaussian into few bits that several formats share."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

_LEAST_OPACITY = 1e-6  # keeps logits finite, so that training can go on from them
_CODES = 256


def to_bytes(levels: Tensor) -> Bytes:
    """The nearest of 0 to 255."""
    return (levels + 0.5).clamp_(0, 255).byte().numpy()


def logits_of(opacities: NDArray[np.floating]) -> Floats:
    bounded = opacities.astype(np.float64).clip(_LEAST_OPACITY, 1 - _LEAST_OPACITY)
    return np.asarray(np.log(bounded / (1 - bounded)), np.float32)


def smallest_three(quats: Tensor) -> tuple[Tensor, Tensor]:
    """Which component is largest [N], and the others [N, 3], stretched to fill -1..1.

    The largest is made positive, so it follows from the others.
    """
    quats = normalize(quats)
    largest = quats.abs().argmax(dim=1, keepdim=True)
    slots = torch.arange(3, device=quats.device)
    others = quats.gather(1, slots + (slots >= largest)) * quats.gather(1, largest).sign()
    return largest[:, 0], others * math.sqrt(2)


def from_smallest_three(largest: NDArray[Any], others: NDArray[Any]) -> Floats:
    a, b, c = others.T.astype(np.float32, order="C") * np.float32(math.sqrt(0.5))
    rest = np.sqrt((1 - a * a - b * b - c * c).clip(min=0))
    components = [
        np.where(largest == 0, rest, a),
        np.where(largest == 1, rest, np.where(largest < 1, a, b)),
        np.where(largest == 2, rest, np.where(largest < 2, b, c)),
        np.where(largest == 3, rest, c),
    ]
    return np.stack(components, axis=1)


def codebook(values: Floats) -> tuple[Floats, Bytes]:
    """256 rising codes for finite values, and the nearest code to each."""
    ordered = np.sort(values, axis=None).astype(np.float64)
    codes = ordered[np.diff(ordered, prepend=-np.inf) > 0]
    if len(codes) > _CODES:
        # The squared error is least when codes are as dense as the cube root of the values'
        # density (Panter and Dite). A gap between quantiles then gets its width to the 2/3.
        quantiles = ordered[np.linspace(0, len(ordered) - 1, 4097).astype(np.int64)]
        shares = np.concatenate([[0], np.cumsum(np.diff(quantiles) ** (2 / 3))])
        codes = np.interp(np.linspace(0, shares[-1], _CODES), shares, quantiles)
    codes = np.pad(codes, (0, _CODES - len(codes)), "edge")
    labels = np.searchsorted((codes[1:] + codes[:-1]) / 2, values)
    return codes.astype(np.float32), labels.astype(np.uint8)
