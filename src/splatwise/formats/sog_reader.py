"""Reading PlayCanvas's SOG. Version 1 spreads a byte over a range; version 2 has codebooks."""

import io
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from splatwise.core.activations import inverse_log_transform
from splatwise.core.splats import Splats
from splatwise.core.unpacking import META, check_size, open_archive, parse_json, read_beside
from splatwise.formats import metadata
from splatwise.formats.quantising import Bytes, Floats, from_smallest_three, logits_of
from splatwise.formats.rows import REST_COUNTS, from_arrays, model_bytes

FIRST_TAG = 252  # a quaternion's alpha is this, plus the index of its largest component
PALETTE_ROW = 64  # centres side by side
MODEL_METADATA = {"2dgs": "discs", "antialiased": "antialiased"}  # our key for each "model" tag

_FILE_COUNTS = {"means": 2, "scales": 1, "quats": 1, "sh0": 1, "shN": 2}


def read_sog(path: Path) -> Splats:
    """A bundle. Its files may be in a folder, as when people zip one themselves."""
    with open_archive(path) as archive:
        members = {PurePosixPath(member.filename): member for member in archive.infolist()}
        metas = [name for name in members if name.name == META]
        if len(metas) != 1:
            raise ValueError(f"a SOG bundle has one {META}, but this has {len(metas)}")

        def read(name: str) -> bytes:
            if not (member := members.get(metas[0].parent / name)):
                raise ValueError(f"{name!r}, which it needs, is not in it")
            with archive.open(member) as file:
                return file.read(member.file_size)

        # Parsed JSON takes many times the room of its text.
        check_size(32 * members[metas[0]].file_size, size := path.stat().st_size)
        meta = parse_json(read(META))
        return _decode(meta, _files(meta, read), size)


def read_sog_files(path: Path) -> Splats:
    """A `meta.json` and the images beside it."""
    meta = parse_json(path.read_bytes())
    files = _files(meta, lambda name: read_beside(path, name))
    return _decode(meta, files, sum(map(len, {data for part in files.values() for data in part})))


def _files(meta: dict[str, Any], read: Callable[[str], bytes]) -> dict[str, list[bytes]]:
    if meta.get("version", 1) not in (1, 2):
        raise ValueError(f"it is SOG version {meta['version']!r}; versions 1 and 2 can be read")
    read = cache(read)  # parts may name one file
    return {
        part: [read(meta[part]["files"][index]) for index in range(count)]
        for part, count in _FILE_COUNTS.items()
        if part != "shN" or meta.get(part)
    }


def _decode(meta: dict[str, Any], files: dict[str, list[bytes]], stored: int) -> Splats:
    first = meta.get("version", 1) == 1
    count = meta["means"]["shape"][0] if first else meta["count"]
    if not isinstance(count, int) or count < 0:
        raise ValueError(f"its count, {count!r}, is not a number of Gaussians")

    def image(part: str, index: int) -> Bytes:
        try:
            with Image.open(io.BytesIO(files[part][index]), formats=["WEBP", "PNG"]) as picture:
                check_size(16 * picture.width * picture.height, stored)  # with the decoder's copies
                return np.asarray(picture.convert("RGBA"))
        except (OSError, SyntaxError) as error:
            name = meta[part]["files"][index]
            raise ValueError(f"{name} is damaged, or is not a WebP or PNG image") from error

    def pixels(part: str, index: int = 0) -> Bytes:
        if len(flat := image(part, index).reshape(-1, 4)) < count:
            raise ValueError(f"{meta[part]['files'][index]} is too small for {count:,} Gaussians")
        return flat[:count]

    def values(part: str, levels: Bytes) -> Floats:
        if first:
            return _spread(meta[part], levels / 255).astype(np.float32)
        codes = np.array(meta[part]["codebook"], np.float32).reshape(-1)
        if np.isnan(codes[0]):  # some writers have left a null there
            codes[0] = codes[1]
        return codes[levels]

    palette = _centres(image("shN", 0)) if "shN" in files else np.empty((1, 0, 3), np.uint8)
    check_size(model_bytes(count, palette.shape[1]), stored)
    shN = np.empty((count, 0, 3), np.float32)
    if palette.size:
        labels = np.ascontiguousarray(pixels("shN", 1)[:, :2]).view("<u2")[:, 0]
        if labels.max(initial=0) >= len(palette):
            raise ValueError("its SH labels point past the end of its palette")
        shN = values("shN", palette).take(labels, axis=0)

    quats, sh0 = pixels("quats"), pixels("sh0")
    if (quats[:, 3] < FIRST_TAG).any():
        raise ValueError("its quaternions are damaged: some do not name their largest component")
    levels = pixels("means", 1)[:, :3].astype(np.uint16) << 8 | pixels("means", 0)[:, :3]
    splats = from_arrays(
        means=inverse_log_transform(torch.from_numpy(_spread(meta["means"], levels / 65535))),
        quats=from_smallest_three(quats[:, 3] - FIRST_TAG, quats[:, :3] / np.float32(127.5) - 1),
        log_scales=values("scales", pixels("scales")[:, :3]),
        opacity_logits=values("sh0", sh0)[:, 3]
        if first
        else logits_of(sh0[:, 3] / np.float32(255)),
        sh0=values("sh0", sh0 if first else sh0[:, :3])[:, None, :3],
        shN=shN,
    )
    if meta.get("model", "default") not in ("default", *MODEL_METADATA):
        warnings.warn(f"the SOG model {meta['model']!r} is unknown: taken as plain", stacklevel=2)
    tagged = {key: [1] for tag, key in MODEL_METADATA.items() if meta.get("model") == tag}
    return metadata.applied(splats, metadata.checked(meta.get(metadata.KEY, {})) | tagged)


def _spread(entry: dict[str, Any], fractions: NDArray[Any]) -> NDArray[np.float64]:
    low, high = (np.array(entry[end], np.float64).reshape(-1) for end in ("mins", "maxs"))
    if {len(low), len(high)} - {1, fractions.shape[-1]}:
        raise ValueError(f"it has ranges for {len(low)} channels, not {fractions.shape[-1]}")
    return np.asarray(low + fractions * (high - low))


def _centres(image: Bytes) -> Bytes:
    """[centres, coefficients, 3]. The image's width tells the degree."""
    if (width := image.shape[1] / PALETTE_ROW) not in REST_COUNTS:
        raise ValueError(f"its SH palette is {image.shape[1]} pixels wide, which fits no degree")
    return image.reshape(-1, int(width), 4)[: 2**16, :, :3]
