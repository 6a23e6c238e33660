"""Khronos's KHR_gaussian_splatting: a glTF primitive of points, with y up and x to the left."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from splatwise.core.activations import sigmoid
from splatwise.core.json_tree import JsonTree
from splatwise.core.splats import Splats, as_ellipsoids, sh_to_rgb
from splatwise.core.unpacking import FormatError, check_size
from splatwise.formats import metadata
from splatwise.formats.gltf_container import Asset, encode_asset
from splatwise.formats.quantising import logits_of, to_bytes
from splatwise.formats.rows import from_arrays, model_bytes
from splatwise.formats.trainer_flags import linear_to_srgb, warn_of_linear_colors
from splatwise.version import SPLATWISE_VERSION

_EXTENSION = "KHR_gaussian_splatting"
_HARMONICS = [
    f"{_EXTENSION}:SH_DEGREE_{degree}_COEF_{order}"
    for degree in range(4)
    for order in range(2 * degree + 1)
]
_ROTATION, _SCALE, _OPACITY = (f"{_EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
_WIDTHS = {_ROTATION: 4, _OPACITY: 1}  # the others have 3
_HALF_TURN = np.diag([-1.0, -1.0, 1.0])  # between our axes and glTF's, either way
_POINTS = 0
_MOST_PRIMITIVES = 4096


def encode_gltf(splats: Splats, *, binary: bool) -> bytes:
    """The file's bytes, for float32 Gaussians on the CPU."""
    splats = _with_crs_of(splats, splats.transformed(_HALF_TURN))
    # The origin too, since splat-transform refuses a node that is moved.
    extras = {metadata.KEY: metadata.of(splats)}
    opacities = sigmoid(splats.opacity_logits)[:, None]
    # For viewers that draw plain points. Their colours are linear.
    rgba = torch.cat([_to_linear(sh_to_rgb(splats.sh0[:, 0]).clamp(0, 1)), opacities], dim=1)
    harmonics = [splats.sh0[:, 0], *splats.shN.unbind(dim=1)]
    tables = {
        "POSITION": splats.means.numpy(),
        "COLOR_0": to_bytes(rgba * 255),
        _ROTATION: normalize(splats.quats).roll(-1, 1).numpy(),
        _SCALE: as_ellipsoids(splats).log_scales.clamp(max=88).exp().numpy(),  # e^89 is infinite
        _OPACITY: opacities.numpy(),
        **{name: table.numpy() for name, table in zip(_HARMONICS, harmonics, strict=False)},
    }
    primitive = {
        "attributes": {name: index for index, name in enumerate(tables)},
        "mode": _POINTS,
        "extensions": {_EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
        "extras": extras,
    }
    document = {
        "asset": {"version": "2.0", "generator": f"Splatwise {SPLATWISE_VERSION}"},
        "extensionsUsed": [_EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
    }
    return encode_asset(document, [*tables.values()], binary=binary)


def read_gltf(path: Path) -> Splats:
    """All the Gaussians of the scene, each where its node puts it."""
    asset = Asset(path)
    for name in asset.json.get("extensionsRequired", []):
        if "compression" in name.text():
            raise FormatError(f"it needs {name.text()}, which is not supported")
    placed = []
    visited = 0
    for mesh, matrix in asset.placed_meshes():
        if (visited := visited + len(mesh["primitives"])) > _MOST_PRIMITIVES:
            raise FormatError(f"its scene has over {_MOST_PRIMITIVES:,} primitives")
        placed += [(p, matrix) for p in mesh["primitives"] if _EXTENSION in p.get("extensions", {})]
    if not placed:
        kind = "a mesh or a plain point cloud" if visited else "an empty scene"
        raise FormatError(f"it is {kind}, not Gaussian splats: nothing in it has {_EXTENSION}")
    # Nodes may share a mesh, so a small file can place any number of Gaussians.
    count = sum(len(asset.view(primitive["attributes"]["POSITION"])) for primitive, _ in placed)
    check_size(model_bytes(count, max(len(_harmonics(p)) for p, _ in placed) - 1), asset.stored)

    if any(_is_linear(primitive) for primitive, _ in placed):
        warn_of_linear_colors(path)
    parts = []
    for primitive, matrix in placed:
        if not np.isfinite(matrix).all():
            raise FormatError("a node's transform is not finite")
        to_ours = np.vstack([_HALF_TURN @ matrix[:3], [0, 0, 0, 1]])
        part = (stored := _decode(asset, primitive)).transformed(to_ours)
        parts.append(_with_crs_of(stored, part) if (matrix == np.eye(4)).all() else part)
    return parts[0] if len(parts) == 1 else Splats.join(parts)


def _with_crs_of(splats: Splats, turned: Splats) -> Splats:
    """The coordinate system that a file names is that of our axes, and not of glTF's."""
    return replace(turned, staging=replace(turned.staging, crs=splats.staging.crs))


def _decode(asset: Asset, primitive: JsonTree) -> Splats:
    if (kernel := primitive["extensions"][_EXTENSION].get("kernel", "ellipse").text()) != "ellipse":
        raise FormatError(f"its kernel is {kernel!r}; only 'ellipse' can be read")
    attributes = primitive["attributes"]
    names = ["POSITION", _ROTATION, _SCALE, _OPACITY, *_harmonics(primitive)]
    if len({len(asset.view(attributes[name])) for name in names}) > 1:
        raise FormatError("the attributes of a primitive differ in length")
    for name in names:
        if asset.view(attributes[name]).shape[1] != (width := _WIDTHS.get(name, 3)):
            raise FormatError(f"its {name} does not have {width} components")
    means, quats, scales, opacities, sh0, *rest = (asset.floats(attributes[name]) for name in names)
    splats = from_arrays(
        means=means,
        quats=np.roll(quats, 1, axis=1),
        # Drafts of the extension had logarithms, and the ratified one forbids negative scales.
        log_scales=scales if (scales < 0).any() else np.log(scales),
        opacity_logits=logits_of(opacities.reshape(-1)),
        sh0=sh0[:, None],
        shN=np.stack(rest, axis=1) if rest else np.empty((len(means), 0, 3)),
    )
    extras = primitive.get("extras").value
    splats = metadata.applied(
        splats, extras.get(metadata.KEY, {}) if isinstance(extras, dict) else {}
    )
    return linear_to_srgb(splats) if _is_linear(primitive) else splats


def _harmonics(primitive: JsonTree) -> list[str]:
    """The names of all the coefficients, up to the highest degree that it has any of."""
    present = [index for index, name in enumerate(_HARMONICS) if name in primitive["attributes"]]
    return _HARMONICS[: (math.isqrt(max(present, default=0)) + 1) ** 2]


def _is_linear(primitive: JsonTree) -> bool:
    return bool(primitive["extensions"][_EXTENSION].get("colorSpace").value == "lin_rec709_display")


def _to_linear(rgb: Tensor) -> Tensor:
    return torch.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
