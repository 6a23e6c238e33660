"""Niantic's SPZ: 24-bit fixed-point positions and a byte for the rest, with y up and z back."""

import json
import math
import warnings
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splatwise.core.activations import sigmoid
from splatwise.core.morton import morton_order
from splatwise.core.splats import Splats, as_ellipsoids
from splatwise.core.unpacking import FormatError, parse_json
from splatwise.formats import metadata
from splatwise.formats.quantising import (
    Bytes,
    Floats,
    from_smallest_three,
    logits_of,
    smallest_three,
    to_bytes,
)
from splatwise.formats.rows import from_arrays
from splatwise.formats.spz_container import MOST_FRACTION_BITS, Spz, pack, unpack

_METADATA_RECORD = 0x5357_0001  # a vendor's number, "SW", then its own
_AXES_RECORD = 0xADBE_0003  # Adobe's: the file has other axes than the usual
_USUAL_AXES = 4  # right, up, back
_USUAL_FRACTION_BITS = 12
_COLOR_STEPS = 0.15 * 255  # in one unit of `sh0`
_LEAST_LOG_SCALE, _LOG_SCALE_STEPS = -10, 16
_SH_STEP = 4  # of 128 to the unit; leaving the low bits zero is what lets the stream shrink
_MAGNITUDE, _SIGN = 511, 512  # of a quaternion's 10-bit components
_SHIFTS = np.array([20, 10, 0], np.uint32)


def encode_spz(splats: Splats, version: int) -> bytes:
    """The file's bytes, in Morton order, for float32 Gaussians on the CPU."""
    # Other readers warn of a record in version 4, and three.js refuses one in version 3.
    stored = {name: values for name, values in metadata.of(splats).items() if name != "antialiased"}
    needed = version >= 4 and (any(splats.origin) or splats.flat)
    records = {_METADATA_RECORD: json.dumps(stored).encode()} if needed else {}
    splats = as_ellipsoids(splats)[morton_order(splats.means)]
    splats = splats.transformed(_to_ours(_USUAL_AXES).T)
    fraction_bits = _fraction_bits(splats)
    fixed = (splats.means * 2**fraction_bits).round().numpy().astype("<i4")
    rest = splats.shN.flatten(1) * (128 / _SH_STEP)
    streams = [
        fixed.view(np.uint8).reshape(-1, 3, 4)[..., :3].reshape(-1, 9),
        to_bytes(sigmoid(splats.opacity_logits)[:, None] * 255),
        to_bytes(splats.sh0[:, 0] * _COLOR_STEPS + 127.5),
        to_bytes((splats.log_scales - _LEAST_LOG_SCALE) * _LOG_SCALE_STEPS),
        _pack_rotations(splats.quats),
        rest.round_().mul_(_SH_STEP).add_(128).clamp_(0, 255).byte().numpy(),
    ]
    return pack(Spz(version, fraction_bits, splats.staging.antialiased, records, streams))


def read_spz(path: Path) -> Splats:
    spz = unpack(path.read_bytes())
    if spz.has_levels:
        cause = "Spark's levels of detail are drawn all at once: export it without them"
        warnings.warn(f"{path}: {cause}", stacklevel=2)
    positions, alphas, colors, scales, rotations, rest = spz.streams
    fixed = np.zeros((len(positions), 3, 4), np.uint8)
    fixed[..., 1:] = positions.reshape(-1, 3, 3)  # in the top of a word, which extends the sign
    shN = rest.astype(np.float32)
    shN -= 128
    shN /= 128
    splats = from_arrays(
        means=fixed.view("<i4")[..., 0].astype(np.float32) / 2 ** (8 + spz.fraction_bits),
        quats=np.roll(_unpack_rotations(rotations), 1, axis=1),
        log_scales=scales / np.float32(_LOG_SCALE_STEPS) + _LEAST_LOG_SCALE,
        opacity_logits=logits_of(alphas[:, 0] / np.float32(255)),
        sh0=(colors[:, None] - np.float32(127.5)) / _COLOR_STEPS,
        shN=shN.reshape(len(rest), rest.shape[1] // 3, 3),
    )
    axes = int.from_bytes(spz.records.get(_AXES_RECORD, b"")[:4], "little") or _USUAL_AXES
    stored = metadata.checked(parse_json(spz.records.get(_METADATA_RECORD, b"{}")))
    stored["antialiased"] = [spz.antialiased]
    return metadata.applied(splats.transformed(_to_ours(axes)), stored)


def _to_ours(axes: int) -> NDArray[np.float64]:
    """The matrix from a numbered convention to right, down, forward."""
    if axes > 16:
        raise FormatError(f"its coordinate system, number {axes}, is unknown")
    across = "LR"[(axes - 1) & 1]
    others = ["DB", "UB", "DF", "UF", "FD", "FU", "BD", "BU"][(axes - 1) >> 1]
    directions = dict(zip("RDFLUB", [*np.eye(3), *-np.eye(3)], strict=True))
    return np.stack([directions[letter] for letter in across + others], axis=1)


def _fraction_bits(splats: Splats) -> int:
    """The usual number, or more for a small model, or fewer if a wide one would not fit."""
    log_radii = splats.log_scales.amax(dim=1)
    top = _LEAST_LOG_SCALE + 255 / _LOG_SCALE_STEPS
    if (
        outside := float(((log_radii < _LEAST_LOG_SCALE) | (log_radii > top)).float().mean())
    ) > 0.01:
        warnings.warn(
            f"SPZ holds radii from {math.exp(_LEAST_LOG_SCALE):.1e} to {math.exp(top):.0f}, so "
            f"{outside:.0%} of the Gaussians change size: scale the model, or use another format",
            stacklevel=2,
        )
    reach = float(splats.means.abs().max())
    room = math.floor(math.log2((2**23 - 1) / max(reach, 1e-9)))
    if room < 0:
        raise FormatError(f"SPZ holds coordinates up to {2**23 - 1:,}, but one is {reach:,.0f}")
    # A step of 1/32 of the median radius does not show.
    wanted = math.ceil(5 - float(log_radii.median().clamp(-20, 20)) / math.log(2))
    if room < min(wanted, MOST_FRACTION_BITS) - 4:
        warnings.warn(
            f"to reach {reach:,.0f}, SPZ rounds positions to {2.0**-room:.2g}, which will show: "
            "crop the model or move it to the middle, or use another format",
            stacklevel=2,
        )
    return min(max(wanted, _USUAL_FRACTION_BITS), room, MOST_FRACTION_BITS)


def _pack_rotations(quats: Tensor) -> Bytes:
    largest, others = smallest_three(quats.roll(-1, 1))  # xyzw
    fields = (others.abs() * _MAGNITUDE).round().long() | _SIGN * (others < 0)
    words = largest << 30 | (fields << torch.from_numpy(_SHIFTS.astype(np.int64))).sum(dim=1)
    return words.numpy().astype("<u4")[:, None].view(np.uint8)


def _unpack_rotations(packed: Bytes) -> Floats:
    """As xyzw."""
    if packed.shape[1] == 3:  # version 2 has x, y and z, with w positive
        return from_smallest_three(np.array(3), (packed / 127.5 - 1) * math.sqrt(2))
    words = packed.view("<u4")
    fields = words >> _SHIFTS
    sizes = (fields & _MAGNITUDE).astype(np.float32) / _MAGNITUDE
    return from_smallest_three(words[:, 0] >> 30, np.where(fields & _SIGN, -sizes, sizes))
