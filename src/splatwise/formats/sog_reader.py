"""Reading PlayCanvas's SOG.

Version 1 spreads a byte over a range, and version 2 has codebooks. Version 3 packs rotations and
opacities anew, and has room for a larger palette.
"""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from splatwise.core.activations import inverse_log_transform
from splatwise.core.json_tree import JsonTree
from splatwise.core.splats import Splats
from splatwise.core.unpacking import (
    META,
    FormatError,
    check_size,
    decoding,
    open_archive,
    read_beside,
    read_member,
)
from splatwise.formats import metadata
from splatwise.formats.quantising import Bytes, Floats, from_smallest_three, logits_of
from splatwise.formats.rows import REST_COUNTS, from_arrays, model_bytes
from splatwise.formats.trainer_flags import capped_logits, with_comments

FIRST_TAG = 252  # a quaternion's alpha is this, plus the index of its largest component
PALETTE_ROW = 64  # centres side by side
MODEL_METADATA = {"2dgs": "discs", "antialiased": "antialiased"}  # our key for each "model" tag

_FILE_COUNTS = {"means": 2, "scales": 1, "quats": 1, "sh0": 1, "shN": 2}
_OPAQUE = 204  # version 3's byte is this times the opacity's square root


def read_sog(path: Path) -> Splats:
    """A bundle. Its files may be in a folder, as when people zip one themselves."""
    with open_archive(path) as archive:
        members = {PurePosixPath(member.filename): member for member in archive.infolist()}
        metas = [name for name in members if name.name == META]
        if len(metas) != 1:
            raise FormatError(f"a SOG bundle has one {META}, but this has {len(metas)}")

        def read(name: str) -> bytes:
            if not (member := members.get(metas[0].parent / name)):
                raise FormatError(f"{name!r}, which it needs, is not in it")
            return read_member(archive, member)

        # Parsed JSON takes many times the room of its text.
        check_size(32 * members[metas[0]].file_size, size := path.stat().st_size)
        meta = JsonTree.parse(read(META))
        return _decode(_Sog(path, meta, _files(meta, read), size))


def read_sog_files(path: Path) -> Splats:
    """A `meta.json` and the images beside it."""
    meta = JsonTree.parse(path.read_bytes())
    files = _files(meta, lambda name: read_beside(path, name))
    stored = sum(map(len, {data for part in files.values() for data in part}))
    return _decode(_Sog(path, meta, files, stored))


@dataclass(frozen=True)
class _Sog:
    path: Path
    meta: JsonTree
    files: dict[str, list[bytes]]  # by part
    stored: int  # bytes

    @property
    def version(self) -> int:
        return self.meta.get("version", 1).count()

    @property
    def count(self) -> int:
        entry = self.meta["means"]["shape"].item(0) if self.version == 1 else self.meta["count"]
        return entry.count()

    def image(self, part: str, index: int) -> Bytes:
        """[H, W, 4]."""
        with (
            decoding(f"{_name(self.meta, part, index)} is damaged, or is not a WebP or PNG image"),
            Image.open(io.BytesIO(self.files[part][index]), formats=["WEBP", "PNG"]) as picture,
        ):
            check_size(
                16 * picture.width * picture.height, self.stored
            )  # with the decoder's copies
            return np.asarray(picture.convert("RGBA"))

    def pixels(self, part: str, index: int = 0) -> Bytes:
        """[N, 4]."""
        if len(flat := self.image(part, index).reshape(-1, 4)) < self.count:
            name = _name(self.meta, part, index)
            raise FormatError(f"{name} is too small for {self.count:,} Gaussians")
        return flat[: self.count]

    def values(self, part: str, levels: Bytes) -> Floats:
        if self.version == 1:
            return _spread(self.meta[part], levels / 255).astype(np.float32)
        codes = self.meta[part]["codebook"].numbers().astype(np.float32)
        if len(codes) <= levels.max(initial=1):
            raise FormatError(f"its codebook of {part} has only {len(codes)} entries")
        if np.isnan(codes[0]):  # some writers have left a null there
            codes[0] = codes[1]
        return codes[levels]


def _name(meta: JsonTree, part: str, index: int) -> str:
    return meta[part]["files"].item(index).text()


def _files(meta: JsonTree, read: Callable[[str], bytes]) -> dict[str, list[bytes]]:
    if (version := meta.get("version", 1).count()) not in (1, 2, 3):
        raise FormatError(f"it is SOG version {version}; versions 1 to 3 can be read")
    read = cache(read)  # parts may name one file
    return {
        part: [read(_name(meta, part, index)) for index in range(count)]
        for part, count in _FILE_COUNTS.items()
        if part != "shN" or meta.get(part).value
    }


def _decode(sog: _Sog) -> Splats:
    shN = _harmonics(sog)
    levels = sog.pixels("means", 1)[:, :3].astype(np.uint16) << 8 | sog.pixels("means", 0)[:, :3]
    sh0, opacity_logits = _colors(sog)
    splats = from_arrays(
        means=inverse_log_transform(torch.from_numpy(_spread(sog.meta["means"], levels / 65535))),
        quats=_quats(sog),
        log_scales=sog.values("scales", sog.pixels("scales")[:, :3]),
        opacity_logits=opacity_logits,
        sh0=sh0[:, None],
        shN=shN,
    )
    if (model := sog.meta.get("model", "default").text()) not in ("default", *MODEL_METADATA):
        warnings.warn(f"{sog.path}: its model {model!r} is unknown: taken as plain", stacklevel=2)
    textures = sog.meta.get("blind", [])
    if blind := [field["name"].text() for texture in textures for field in texture["fields"]]:
        warnings.warn(f"{sog.path}: left out its blind data, {', '.join(blind)}", stacklevel=2)
    tagged = {key: [1] for tag, key in MODEL_METADATA.items() if model == tag}
    splats = metadata.applied(
        splats, metadata.checked(sog.meta.get(metadata.KEY, {}).value) | tagged
    )
    return with_comments(splats, [line.text() for line in sog.meta.get("comments", [])], sog.path)


def _harmonics(sog: _Sog) -> Floats:
    """[N, coefficients, 3]."""
    palette = _centres(sog.image("shN", 0)) if "shN" in sog.files else np.empty((1, 0, 3), np.uint8)
    check_size(model_bytes(sog.count, palette.shape[1]), sog.stored)
    if not palette.size:
        return np.empty((sog.count, 0, 3), np.float32)
    words = np.ascontiguousarray(sog.pixels("shN", 1)).view("<u4")[:, 0]
    labels = words & (2**24 - 1 if sog.version == 3 else 2**16 - 1)
    if (last := int(labels.max(initial=0))) >= len(palette):
        raise FormatError("its SH labels point past the end of its palette")
    return np.asarray(sog.values("shN", palette[: last + 1]).take(labels, axis=0))


def _colors(sog: _Sog) -> tuple[Floats, Floats]:
    """The base SH coefficients [N, 3] and the opacities' logits [N]."""
    pixels = sog.pixels("sh0")
    if sog.version == 1:
        values = sog.values("sh0", pixels)
        return values[:, :3], values[:, 3]
    sh0 = sog.values("sh0", pixels[:, :3])
    if sog.version == 2:
        return sh0, logits_of(pixels[:, 3] / np.float32(255))
    return sh0, capped_logits((pixels[:, 3] / _OPAQUE) ** 2, sog.path)


def _quats(sog: _Sog) -> Floats:
    pixels = sog.pixels("quats")
    if sog.version == 3:  # the rotation vector, in half turns
        turns = (pixels[:, :3] - np.float32(128)) / 127
        angle = np.linalg.norm(turns, axis=1, keepdims=True)
        return np.hstack([np.cos(np.pi / 2 * angle), np.pi / 2 * np.sinc(angle / 2) * turns])
    if (pixels[:, 3] < FIRST_TAG).any():
        raise FormatError("its quaternions are damaged: some do not name their largest component")
    return from_smallest_three(pixels[:, 3] - FIRST_TAG, pixels[:, :3] / np.float32(127.5) - 1)


def _spread(entry: JsonTree, fractions: NDArray[Any]) -> NDArray[np.float64]:
    low, high = entry["mins"].numbers(), entry["maxs"].numbers()
    if odd := {len(low), len(high)} - {1, fractions.shape[-1]}:
        raise FormatError(f"it has ranges for {min(odd)} channels, not {fractions.shape[-1]}")
    return np.asarray(low + fractions * (high - low))


def _centres(image: Bytes) -> Bytes:
    """[centres, coefficients, 3]. The image's width tells the degree."""
    if (width := image.shape[1] / PALETTE_ROW) not in REST_COUNTS:
        raise FormatError(f"its SH palette is {image.shape[1]} pixels wide, which fits no degree")
    return image.reshape(-1, int(width), 4)[..., :3]
