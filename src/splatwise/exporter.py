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
from splatwise.core.splats import Splats, sh_to_rgb
from splatwise.formats.compressed_ply import encode_compressed_ply
from splatwise.formats.packing import (
    encode_morton3_vec,
    pack_8888,
    pack_111011,
    pack_rotation,
    pack_unorm,
    part1by2_vec,
    sort_centers,
)
from splatwise.formats.ply import encode_ply
from splatwise.formats.rows import without_broken
from splatwise.formats.splat import encode_splat
from splatwise.ops.checks import ArgumentChecker, one_of

__all__ = [
    "encode_morton3_vec",
    "export_splats",
    "pack_8888",
    "pack_111011",
    "pack_rotation",
    "pack_unorm",
    "part1by2_vec",
    "sh2rgb",
    "sort_centers",
    "splat2ply_bytes",
    "splat2ply_bytes_compressed",
    "splat2splat_bytes",
]

_CHUNK = 256  # Gaussians; every reader of compressed PLY takes that for granted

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


def sh2rgb(sh: Tensor) -> Tensor:
    """The colour of degree-0 coefficients."""
    return sh_to_rgb(sh)


def splat2ply_bytes(
    means: Tensor, scales: Tensor, quats: Tensor, opacities: Tensor, sh0: Tensor, shN: Tensor
) -> bytes:
    """As `export_splats`, from `sh0` [N, 3] and `shN` [N, 3 K] that lie as in the file."""
    return export_splats(means, scales, quats, opacities, *_from_file_order(sh0, shN))


def splat2ply_bytes_compressed(
    means: Tensor,
    scales: Tensor,
    quats: Tensor,
    opacities: Tensor,
    sh0: Tensor,
    shN: Tensor,
    chunk_max_size: int = _CHUNK,
    opacity_threshold: float = 1 / 255,
) -> bytes:
    """The same as a compressed PLY, of the Gaussians that are more opaque than the threshold."""
    one_of("chunk_max_size", chunk_max_size, [_CHUNK])
    tables = means, scales, quats, opacities, *_from_file_order(sh0, shN)
    means, scales, quats, opacities, sh0, shN = (
        x[opacities.sigmoid() > opacity_threshold] for x in tables
    )
    return export_splats(means, scales, quats, opacities, sh0, shN, "ply_compressed")


def splat2splat_bytes(
    means: Tensor, scales: Tensor, quats: Tensor, opacities: Tensor, sh0: Tensor
) -> bytes:
    """The same as a .splat file."""
    harmonics = _from_file_order(sh0, sh0[:, :0])
    return export_splats(means, scales, quats, opacities, *harmonics, format="splat")


def _from_file_order(sh0: Tensor, shN: Tensor) -> tuple[Tensor, Tensor]:
    return sh0[:, None], shN.unflatten(1, (3, shN.shape[1] // 3)).mT


def _ever_drawn(splats: Splats) -> Splats:
    return splats[(sigmoid(splats.opacity_logits) > MIN_ALPHA) & splats.quats.any(dim=1)]
