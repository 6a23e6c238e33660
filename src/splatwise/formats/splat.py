"""The `.splat` file of antimatter15's viewer: 32 bytes a Gaussian, no header and no higher SH."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from splatwise.core.activations import sigmoid
from splatwise.core.morton import morton_order
from splatwise.core.splats import Splats, as_ellipsoids, rgb_to_sh, sh_to_rgb
from splatwise.core.unpacking import FormatError
from splatwise.formats.quantising import logits_of
from splatwise.formats.rows import from_arrays

_RECORD = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat", "u1", 4)])


def encode_splat(splats: Splats, *, rounded: bool = True) -> bytes:
    """The file's bytes, in Morton order, for float32 Gaussians on the CPU.

    Unless `rounded`, bytes are cut towards zero as gsplat's are, which darkens the picture.
    """
    splats, half = as_ellipsoids(splats), 0.5 * rounded
    rgba = torch.cat([sh_to_rgb(splats.sh0[:, 0]), sigmoid(splats.opacity_logits)[:, None]], 1)
    records = np.empty(len(splats), _RECORD)
    records["mean"] = splats.means.numpy()
    records["scale"] = splats.log_scales.clamp(max=88).exp().numpy()  # e^89 is infinite
    records["rgba"] = (rgba * 255 + half).clamp(0, 255).byte().numpy()
    records["quat"] = (normalize(splats.quats) * 128 + (128 + half)).clamp(0, 255).byte().numpy()
    return bytes(records[morton_order(splats.means).numpy()])


def read_splat(path: Path) -> Splats:
    if path.stat().st_size % _RECORD.itemsize:
        raise FormatError(f"it is truncated: its size is no multiple of {_RECORD.itemsize} bytes")
    records = np.fromfile(path, _RECORD)
    # With no header to go by, this is what gives away a file of another kind.
    quats = (records["quat"].astype(np.float32) - 128) / 128
    if 2 * np.count_nonzero(abs(np.einsum("ij,ij->i", quats, quats) - 1) > 0.1) > len(quats):
        raise FormatError("not a .splat file: most of its rotations are not of unit length")
    rgba = records["rgba"] / np.float32(255)
    return from_arrays(
        means=records["mean"],
        quats=quats,
        log_scales=np.log(abs(records["scale"])),
        opacity_logits=logits_of(rgba[:, 3]),
        sh0=rgb_to_sh(torch.from_numpy(rgba[:, None, :3])).numpy(),
        shN=np.empty((len(records), 0, 3)),
    )
