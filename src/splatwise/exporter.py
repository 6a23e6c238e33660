"""Gaussians as the bytes of a file that viewers open."""

import os
from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from splatwise.core.activations import sigmoid
from splatwise.core.files import atomic_write
from splatwise.core.rules import MIN_ALPHA
from splatwise.core.splats import Splats
from splatwise.formats.compressed_ply import encode_compressed_ply
from splatwise.formats.ply import encode_ply
from splatwise.formats.rows import without_broken
from splatwise.formats.splat import encode_splat
from splatwise.ops.checks import ArgumentChecker, one_of

__all__ = ["export_splats"]

_ENCODERS: dict[str, Callable[[Splats], bytes]] = {
    "ply": partial(encode_ply, normals=False),
    "splat": partial(encode_splat, rounded=False),
    "ply_compressed": lambda splats: encode_compressed_ply(_ever_drawn(splats)),
}


@torch.no_grad()
def export_splats(
    means: Tensor,  # [N, 3]
    scales: Tensor,  # [N, 3] logarithms
    quats: Tensor,  # [N, 4] wxyz
    opacities: Tensor,  # [N] logits
    sh0: Tensor,  # [N, 1, 3]
    shN: Tensor,  # [N, K, 3]
    format: Literal["ply", "splat", "ply_compressed"] = "ply",
    save_to: str | os.PathLike[str] | None = None,
) -> bytes:
    """Encode Gaussians, and also write them to `save_to` if it is given.

    "ply" is lossless. "splat" is for antimatter15's viewer and has no `shN`; "ply_compressed" is
    SuperSplat's. Gaussians with a NaN are left out, with a warning that counts them.
    """
    one_of("format", format, _ENCODERS)
    checker = ArgumentChecker("means", means)
    count = len(checker.floats("means", means, ("N", 3)))

    def admit(name: str, tensor: Tensor, *row: int | str) -> Tensor:
        return checker.floats(name, tensor, (count, *row)).detach().to("cpu", torch.float32)

    splats = Splats(
        means=admit("means", means, 3),
        log_scales=admit("scales", scales, 3),
        quats=admit("quats", quats, 4),
        opacity_logits=admit("opacities", opacities),
        sh0=admit("sh0", sh0, 1, 3),
        shN=admit("shN", shN, "K", 3),
    )
    data = _ENCODERS[format](without_broken(splats, save_to or "export_splats"))
    if save_to:
        with atomic_write(save_to) as file:
            file.write(data)
    return data


def _ever_drawn(splats: Splats) -> Splats:
    return splats[(sigmoid(splats.opacity_logits) > MIN_ALPHA) & splats.quats.any(dim=1)]
