"""Writing PlayCanvas's SOG, version 2: a pixel per Gaussian in lossless WebP images."""

import io
import json
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from splatwise.core.activations import log_transform, sigmoid
from splatwise.core.kmeans import kmeans
from splatwise.core.morton import morton_order
from splatwise.core.splats import Splats, as_ellipsoids
from splatwise.core.unpacking import META
from splatwise.formats import metadata
from splatwise.formats.quantising import Bytes, codebook, smallest_three, to_bytes
from splatwise.formats.sog_reader import FIRST_TAG, MODEL_METADATA, PALETTE_ROW
from splatwise.version import SPLATWISE_VERSION

_Part = tuple[dict[str, Any], dict[str, Bytes]]  # an entry of the meta, and its images [H, W, C]

_LOG_SCALE_LIMIT = 30
_MOST_CENTRES = 2**16
_GAUSSIANS_PER_CENTRE = 4


def encode_sog(splats: Splats) -> bytes:
    """The bundle: a ZIP archive of the files."""
    bundle = io.BytesIO()
    with ZipFile(bundle, "w") as archive:
        for name, data in encode_sog_files(splats).items():
            member = ZipInfo(name)  # undated, so that one model always gives the same bytes
            member.external_attr = 0o644 << 16
            archive.writestr(member, data)
    return bundle.getvalue()


def encode_sog_files(splats: Splats) -> dict[str, bytes]:
    """`meta.json` and the images by name, in Morton order, for float32 Gaussians on the CPU."""
    ours = metadata.of(splats)
    tags = [tag for tag, key in MODEL_METADATA.items() if ours.pop(key, None)]
    meta: dict[str, Any] = {
        "version": 2,
        "asset": {"generator": f"Splatwise {SPLATWISE_VERSION}"},
        "count": len(splats),
        **({"model": tags[0]} if tags else {}),
        **({metadata.KEY: ours} if ours else {}),
    }
    splats = as_ellipsoids(splats)[morton_order(splats.means)]
    parts = {
        "means": _means(splats.means),
        "scales": _coded("scales", splats.log_scales.clamp(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT)),
        "quats": _quats(splats.quats),
        "sh0": _coded("sh0", splats.sh0[:, 0], to_bytes(sigmoid(splats.opacity_logits) * 255)),
        **({"shN": _palette(splats)} if splats.sh_degree else {}),
    }
    images: dict[str, Bytes] = {}
    for name, (entry, pictures) in parts.items():
        meta[name] = entry | {"files": [*pictures]}
        images |= pictures
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        files = dict(zip(images, pool.map(_webp, images.values()), strict=True))
    return {META: json.dumps(meta, separators=(",", ":")).encode(), **files}


def _means(means: Tensor) -> _Part:
    drawn_in = log_transform(means.double())
    low, high = drawn_in.aminmax(dim=0)
    levels = ((drawn_in - low) / (high - low)).nan_to_num_(0).mul_(65535).round_().int().numpy()
    images = {"means_l.webp": _square(levels & 255), "means_u.webp": _square(levels >> 8)}
    return {"mins": low.tolist(), "maxs": high.tolist()}, images


def _coded(name: str, values: Tensor, *alpha: Bytes) -> _Part:
    codes, labels = codebook(values.numpy())
    return {"codebook": codes.tolist()}, {
        f"{name}.webp": _square(np.column_stack([labels, *alpha]))
    }


def _quats(quats: Tensor) -> _Part:
    largest, others = smallest_three(quats)
    pixels = np.column_stack([to_bytes((others + 1) * 127.5), largest.numpy() + FIRST_TAG])
    return {}, {"quats.webp": _square(pixels)}


def _palette(splats: Splats) -> _Part:
    wanted = min(max(len(splats) // _GAUSSIANS_PER_CENTRE, 1024), _MOST_CENTRES)
    centres, labels = kmeans(splats.shN.flatten(1), wanted, weights=_prominence(splats))
    codes, coded = codebook(centres.numpy())
    rows = np.pad(coded, ((0, -len(coded) % PALETTE_ROW), (0, 0)))
    pixels = torch.stack([labels & 255, labels >> 8, torch.zeros_like(labels)], dim=1)
    images = {
        "shN_centroids.webp": rows.reshape(len(rows) // PALETTE_ROW, -1, 3),
        "shN_labels.webp": _square(pixels.numpy()),
    }
    return {"count": len(centres), "bands": splats.sh_degree, "codebook": codes.tolist()}, images


def _prominence(splats: Splats) -> Tensor:
    """[N] how much each Gaussian's colour shows: its opacity times the mean radius of its face.

    Area would flatter the large ones, which tend to be the far ones.
    """
    log_scales = splats.log_scales.clamp(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT)
    log_radii = (log_scales.sum(dim=1) - log_scales.amin(dim=1)) / 2
    radii = (log_radii - log_radii.median()).clamp(-5, 5).exp()
    return radii * sigmoid(splats.opacity_logits).clamp(min=1 / 255)


def _square(pixels: NDArray[Any]) -> Bytes:
    """Pixels [N, C] row by row in a nearly square image, whose sides are multiples of four."""
    width = 4 * math.ceil(math.sqrt(len(pixels)) / 4)
    padded = np.pad(pixels.astype(np.uint8), ((0, -len(pixels) % (4 * width)), (0, 0)), "edge")
    return padded.reshape(-1, width, pixels.shape[1])


def _webp(pixels: Bytes) -> bytes:
    file = io.BytesIO()
    # Without `exact`, the colours under zero alpha would be thrown away.
    Image.fromarray(pixels).save(file, "WEBP", lossless=True, exact=True, method=2, quality=25)
    return file.getvalue()
